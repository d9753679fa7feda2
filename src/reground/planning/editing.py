"""Taking from a model's new layout only the changes that were asked for."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from reground.phrases import locate, mentions, same_thing
from reground.planning.replies import CANVAS, Draft, Fault, as_phrase
from reground.planning.settling import MOST_BOXES, Boxes, counted, placed
from reground.planning.wording import recount
from reground.relations import Box
from reground.scene import Region, Scene
from reground.values import quoted


def apply_edit(scene: Scene, change: str, draft: Draft) -> tuple[Scene, list[str]]:
    """The edited scene and the repairs. A region that `change` does not mention is the very same value."""
    proposal, old_boxes = counted(draft), scene.boxes
    successors = _successors(scene, proposal)
    additions = [index for index in range(len(proposal.boxes)) if index not in successors.values()]
    named = {index for index, region in enumerate(scene.regions) if mentions(change, as_phrase(region.phrase))}
    asked = [index for index in additions if mentions(change, proposal.phrases[index])]
    # "Make everything smaller" names nothing and adds nothing, so it is about all of them.
    editable = named if named or asked else set(range(len(scene.regions)))

    layout, kept, origins = Boxes(repairs=proposal.repairs), dict[int, Region](), dict[int, Region]()
    for index, region in enumerate(scene.regions):
        box = proposal.boxes[successors[index]] if index in successors else None
        unmoved = box is not None and math.dist(box, old_boxes[index]) <= 2 / CANVAS
        if unmoved or index not in editable:
            kept[len(layout.boxes)] = region
            layout.add(region.phrase, old_boxes[index])
            if not unmoved:
                layout.repairs.append(f"Kept {quoted(region.phrase)} as it was, since the edit does not mention it.")
        elif box:
            origins[len(layout.boxes)] = region
            layout.add(region.phrase, box)
    for index in additions:
        if index in asked or not (named or asked):
            layout.add(proposal.phrases[index], proposal.boxes[index])
        else:
            layout.repairs.append(f"Left out {quoted(proposal.phrases[index])}, which the edit does not ask for.")
    if len(layout.boxes) > max(MOST_BOXES, len(scene.regions)):
        raise Fault(f"The layout has {len(layout.boxes)} objects, and at most {MOST_BOXES} fit.")

    fixed = {at for at, region in kept.items() if scene.regions.index(region) not in editable}
    before, layout = layout.boxes, placed(layout, draft, fixed)
    regions = []
    for at, (phrase, box) in enumerate(zip(layout.phrases, layout.boxes, strict=True)):
        if at in kept and box == before[at]:
            regions.append(kept[at])
            continue
        if (kept | origins).get(at, Region(phrase=phrase, box=box)).mask:
            layout.repairs.append(f"{quoted(phrase)} moved, so its mask gave way to a box.")
        regions.append(Region(phrase=phrase, box=_on_canvas(box, scene)))
    if regions == list(scene.regions) and draft.prompt in ("", scene.prompt):
        raise Fault("Nothing has changed. Make the change.")
    return scene.replace(regions=regions, prompt=prompt_in_step(scene, regions, draft.prompt)), layout.repairs


def prompt_in_step(scene: Scene, regions: Sequence[Region], proposed: str = "") -> str:
    """The model's prompt if it names what is there and nothing that is gone. Otherwise the old one, recounted."""
    before, after = (Counter(region.phrase for region in own) for own in (scene.regions, regions))
    changed = [phrase for phrase in before | after if before[phrase] != after[phrase]]
    was, now = (locate(prompt, list(before | after)) for prompt in (scene.prompt, proposed))
    names_all = all(bool(now[phrase]) == bool(after[phrase]) for phrase in was if was[phrase] or phrase in changed)
    old_words, new_words = (set(re.findall(r"\w+", prompt.lower())) for prompt in (scene.prompt, proposed))
    gone = {word for phrase in changed for word in phrase.split()}
    faithful = len(old_words - new_words - gone) <= max(2, len(old_words) // 3)
    if proposed and names_all and faithful and not (changed and proposed == scene.prompt):
        return proposed
    prompt = scene.prompt
    for phrase in changed:
        prompt = recount(prompt, phrase, after[phrase], others=[other for other in before | after if other != phrase])
    return prompt


def _successors(scene: Scene, proposal: Boxes) -> dict[int, int]:
    """For each old region that the model kept, its index in the proposal. The nearest pairs are matched first."""
    pairs = sorted(
        (math.dist(box, proposal.boxes[new]), old, new)
        for old, (region, box) in enumerate(zip(scene.regions, scene.boxes, strict=True))
        for new, phrase in enumerate(proposal.phrases)
        if same_thing(as_phrase(region.phrase), phrase)
    )
    successors: dict[int, int] = {}
    for _, old, new in pairs:
        if old not in successors and new not in successors.values():
            successors[old] = new
    return successors


def _on_canvas(box: Box, scene: Scene) -> Box:
    width, height = scene.canvas or (1, 1)
    return box[0] * width, box[1] * height, box[2] * width, box[3] * height
