"""From a finished picture and its scene to the scene that changes one thing in it."""

import re
from collections.abc import Collection, Mapping, Sequence

from reground.errors import InputError
from reground.spec import rasters
from reground.spec.boxes import Box, area, clipped, shared_area
from reground.spec.mentions import locate, total
from reground.spec.painting import is_hidden
from reground.spec.prompts import blank
from reground.spec.scene import MOST_LAYER, Region, Scene

OVERHANG = 0.12  # of its box's sides: how far a drawn object is taken to reach beyond them
LEAST_ERASED = 0.8  # of a region, for a box that erases so much of it to erase the region

_JOINT = r"(?:\s*,(?:\s*and\b)?|\s+and\b)"
_ITEM_ENDS = rf"{_JOINT}|\s*\.?$|\s+(?:on|in|at)\b"


def edit(
    scene: Scene,
    image: rasters.Source,
    *,
    add: Sequence[Region] = (),
    redraw: Collection[int] = (),
    erase: Collection[int | Box] = (),
    move: Mapping[int, Box] | None = None,
) -> Scene:
    """The scene that paints these changes into `image`, and keeps every other region of `scene`.

    Regions are numbered from 0, and keep their numbers unless they are erased. Boxes are fractions of the image.
    """
    move, placed = move or {}, scene.boxes
    regions = {
        index: region.replace(box=region.box and box)
        for index, (region, box) in enumerate(zip(scene.regions, placed, strict=True))
        if region.action != "erase"
    }
    boxes = [box for box in erase if not isinstance(box, int)]
    erased = {index for index in erase if isinstance(index, int)}
    for index in {*redraw, *erased, *move} - regions.keys():
        raise InputError(f"There is no region {index + 1}. The picture's are numbered up to {len(regions)}.", "regions")
    covered = {index for index in regions for box in boxes if _erases(box, placed[index])}
    erased |= covered - {*redraw, *move}

    changed = [
        region.replace(box=move[index], mask=None, action="draw")
        if index in move
        else region.replace(action="draw" if index in redraw else "keep")
        for index, region in regions.items()
        if index not in erased
    ]
    cleared = [Region(box=box, action="erase") for box in boxes]
    cleared += [regions[index].replace(action="erase", image=None) for index in sorted({*erased, *move})]
    cleared += [
        Region(box=_with_overhang(placed[index]), layer=-MOST_LAYER, action="erase")  # behind all that is kept
        for index in sorted({*redraw, *erased, *move})
    ]
    gone = {regions[index].phrase for index in erased} - {region.phrase for region in (*changed, *add)}
    prompt = _without(scene.prompt, gone, [region.phrase for region in regions.values()])
    return _in_view(
        scene.replace(prompt=prompt, regions=[*changed, *add, *cleared], canvas=None, seed=None, source_image=image)
    )


def _in_view(scene: Scene) -> Scene:
    """What would be drawn mostly behind kept regions comes in front of them."""
    front = min(MOST_LAYER, 1 + max((region.layer for region in scene.regions), default=0))
    return scene.replace(
        regions=[
            region.replace(layer=front) if region.action == "draw" and is_hidden(scene, index, 0.5) else region
            for index, region in enumerate(scene.regions)
        ]
    )


def _erases(eraser: Box, box: Box) -> bool:
    return shared_area(eraser, box) >= LEAST_ERASED * area(box)


def _with_overhang(box: Box) -> Box:
    across, down = OVERHANG * (box[2] - box[0]), OVERHANG * (box[3] - box[1])
    return clipped((box[0] - across, box[1] - down, box[2] + across, box[3] + down))


def _without(prompt: str, gone: Collection[str], phrases: Sequence[str]) -> str:
    """The prompt without its single mention of each phrase that is gone, so that no later edit draws it again."""
    for phrase in sorted(gone):
        mentions, words = locate(prompt, phrases)[phrase], blank(prompt)
        if not len(mentions) == 1 == total(mentions):
            continue
        start, end = mentions[0].noun_phrase
        start = len(re.sub(r"(?i)(\b(an?|the|one))?\s*$", "", words[:start], count=1))
        while end < len(prompt) and words[end] != prompt[end]:  # its weight and closing brackets
            end += 1
        before, item, after = prompt[:start].rstrip(), prompt[start:end], prompt[end:]
        # Only a whole item of a list can go without breaking the sentence.
        if re.match(_ITEM_ENDS, after) and all(item.count(a) == item.count(b) for a, b in ("()", "[]")):
            if not before:
                prompt = re.sub(f"^{_JOINT}", "", after).strip()
            elif joint := re.search(f"{_JOINT}$", before):
                prompt = before[: joint.start()] + after
    return prompt
