"""Taking from a model's new layout only the changes that were asked for."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from reground.planning.english import recount
from reground.planning.replies import CANVAS, Draft, Fault, as_phrase
from reground.planning.settling import MOST_BOXES, Boxes, counted, placed
from reground.spec.boxes import Box
from reground.spec.phrases import locate, same_thing
from reground.spec.scene import Region, Scene
from reground.spec.values import quoted

_EVERYTHING = re.compile(r"\b(all|everything|both|each|it|them|they|layout)\b", re.IGNORECASE)
_ADDING = re.compile(r"\b(add|insert|replace)\b", re.IGNORECASE)


def apply_edit(scene: Scene, change: str, draft: Draft) -> tuple[Scene, list[str]]:
    """The edited scene and the repairs. A region that `change` does not mention is the very same value."""
    proposal = counted(draft)
    successors = _successors(scene, proposal)
    additions = [index for index in range(len(proposal.boxes)) if index not in successors.values()]
    editable, wanted = _scope(scene, change, {index: proposal.phrases[index] for index in additions})

    layout, origins = Boxes(repairs=proposal.repairs), list[int]()
    for index, (region, old) in enumerate(zip(scene.regions, scene.boxes, strict=True)):
        new = proposal.boxes[successors[index]] if index in successors else None
        if new is not None and math.dist(new, old) <= 2 / CANVAS:  # the model saw whole pixels
            new = old
        if new != old and index not in editable:
            new = old
            layout.repairs.append(f"Kept {quoted(region.phrase)} as it was, since the edit does not mention it.")
        if new:
            layout.add(region.phrase, new)
            origins.append(index)
    for index in additions:
        if index in wanted:
            layout.add(proposal.phrases[index], proposal.boxes[index])
        else:
            layout.repairs.append(f"Left out {quoted(proposal.phrases[index])}, which the edit does not ask for.")
    if len(layout.boxes) > max(MOST_BOXES, len(scene.regions)):
        raise Fault(f"The layout has {len(layout.boxes)} objects, and at most {MOST_BOXES} fit.")

    layout = placed(layout, draft, fixed=[at for at, index in enumerate(origins) if index not in editable])
    regions = [
        Region(phrase=phrase, box=_on_canvas(box, scene))
        for phrase, box in zip(layout.phrases, layout.boxes, strict=True)
    ]
    for at, index in enumerate(origins):
        if layout.boxes[at] == scene.boxes[index]:
            regions[at] = scene.regions[index]
        elif scene.regions[index].mask:
            layout.repairs.append(f"{quoted(layout.phrases[at])} moved, so its mask gave way to a box.")
    edited = scene.replace(regions=regions, prompt=prompt_in_step(scene, regions, draft.prompt))
    if edited.regions == scene.regions and edited.prompt == scene.prompt:
        raise Fault("Nothing has changed. Make the change.")
    return edited, layout.repairs


def _scope(scene: Scene, change: str, additions: dict[int, str]) -> tuple[set[int], set[int]]:
    """The old regions that an edit may touch, and the additions that it asks for."""
    phrases = [as_phrase(region.phrase) for region in scene.regions]
    mentions = locate(change, [*phrases, *additions.values()])
    named = {index for index, phrase in enumerate(phrases) if mentions[phrase]}
    asked = {index for index, phrase in additions.items() if mentions[phrase]}
    if _ADDING.search(change):
        return named, asked or set(additions)  # "add a pet" does not name the dog
    return (set(range(len(phrases))) if _EVERYTHING.search(change) and not named | asked else named), asked


def prompt_in_step(scene: Scene, regions: Sequence[Region], proposed: str = "") -> str:
    """The model's prompt if it names what is there and nothing that is gone. Otherwise the old one, recounted."""
    before, after = (Counter(region.phrase for region in version) for version in (scene.regions, regions))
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
