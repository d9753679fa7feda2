"""Applying an edit's operations to a scene. What they do not name is the very same value afterwards."""

from collections.abc import Iterator, Sequence

from PIL import Image

from reground.planning.instructions import shown
from reground.planning.layout import Layout, check_pixels, placed
from reground.planning.operations import Edit, Pixels
from reground.planning.plan import Plan
from reground.planning.prompt_text import follow_regions, reword
from reground.planning.replies import CANVAS, Fault
from reground.spec import rasters
from reground.spec.boxes import Box, in_pixels
from reground.spec.phrases import same_thing
from reground.spec.scene import GROUNDING_SLOTS, Region, Scene
from reground.spec.values import quoted


def apply_edit(scene: Scene, edit: Edit) -> Plan:
    boxes, added = scene.boxes, list(dict.fromkeys(edit.added))  # the same box twice would show one object
    check_pixels([(scene.regions[index].phrase, pixels) for index, pixels in edit.moved.items()] + added)
    kept = [index for index in range(len(boxes)) if index not in edit.removed]
    if len(kept) + len(added) > max(GROUNDING_SLOTS, len(boxes)):
        raise Fault(f"The layout has {len(kept) + len(added)} objects, and at most {GROUNDING_SLOTS} fit.")

    layout = Layout()
    for index in kept:
        box = _exact(edit.moved[index], [boxes[index], *boxes]) if index in edit.moved else boxes[index]
        layout.add(edit.relabelled.get(index, scene.regions[index].phrase), box)
    for phrase, pixels in added:
        layout.add(phrase, _exact(pixels, boxes))
    layout = placed(layout, edit.relations, fixed=[at for at, index in enumerate(kept) if index not in edit.moved])

    places = list(zip(layout.phrases, layout.boxes, strict=True))
    regions = [_changed(scene, index, *place) for index, place in zip(kept, places, strict=False)]
    regions += [Region(phrase=phrase, box=_on_canvas(box, scene)) for phrase, box in places[len(kept) :]]
    prompt, repairs = _prompt(scene, regions, edit)
    for index in kept:
        if scene.regions[index].action == "keep" and index in {*edit.moved, *edit.relabelled}:
            repairs.append(
                f'{scene.region_name(index)} has the action "keep", so only its label changed, not its pixels.'
            )
    edited = scene.replace(regions=regions, prompt=prompt, negative_prompt=_negative_prompt(scene, edit))
    if dict(edited) == dict(scene):
        raise Fault("Nothing has changed. Make the change.")
    changes, origins = tuple(_described(scene, edited, kept)), (*kept, *[None] * len(added))
    return Plan(edited, (*layout.repairs, *repairs), changes=changes, origins=origins)


def _described(scene: Scene, edited: Scene, kept: Sequence[int]) -> Iterator[str]:
    successors = dict(zip(kept, edited.regions, strict=False))
    for index, old in enumerate(scene.regions):
        if (new := successors.get(index)) is None:
            yield f"{scene.region_name(index)} was removed."
            continue
        if new.phrase != old.phrase:
            yield f"{scene.region_name(index)} is now {quoted(new.phrase)}."
        if (new.box, new.mask) != (old.box, old.mask):
            yield f"{scene.region_name(index)} was moved."
    for index in range(len(kept), len(edited.regions)):
        yield f"{edited.region_name(index)} was added."
    for name in ("prompt", "negative_prompt"):
        if (text := getattr(edited, name)) != getattr(scene, name):
            yield f"The {name.replace('_', ' ')} is now {quoted(text)}."


def _exact(pixels: Pixels, known: Sequence[Box]) -> Box:
    """`pixels` in fractions. A box copied from `known`, or a corner of its first box, gets back its unrounded value."""
    like = next((box for box in known if shown(box) == pixels), known[0] if known else (0, 0, 1, 1))
    corners = zip(like, shown(like), pixels, strict=True)
    x0, y0, x1, y1 = (exact if new == rounded else new / CANVAS for exact, rounded, new in corners)
    return x0, y0, x1, y1


def _changed(scene: Scene, index: int, phrase: str, box: Box) -> Region:
    region, old = scene.regions[index], scene.boxes[index]
    if box != old:
        region = region.replace(
            box=region.box and _on_canvas(box, scene), mask=region.mask and _moved_mask(region.mask, old, box)
        )
    return region if phrase == region.phrase else region.replace(phrase=phrase)


def _moved_mask(mask: str, old: Box, new: Box) -> Image.Image:
    """The mask, shifted and stretched as its box was."""
    image = rasters.decode(mask).convert("L")
    zoom_x, zoom_y = ((old[axis + 2] - old[axis]) / (new[axis + 2] - new[axis]) for axis in (0, 1))
    shift_x, shift_y = image.width * (old[0] - zoom_x * new[0]), image.height * (old[1] - zoom_y * new[1])
    return image.transform(image.size, Image.Transform.AFFINE, (zoom_x, 0, shift_x, 0, zoom_y, shift_y))


def _on_canvas(box: Box, scene: Scene) -> Box:
    return in_pixels(box, scene.canvas) if scene.canvas else box


def _prompt(scene: Scene, regions: Sequence[Region], edit: Edit) -> tuple[str, list[str]]:
    reworded, skipped = reword(scene.prompt, list(dict.fromkeys(edit.reworded)))
    prompt, repairs = reworded, [f"Did not reword {quoted(old)}: it is not one place in the prompt." for old in skipped]
    if skipped or reworded == scene.prompt:  # the model may have left the prompt behind
        renames = {scene.regions[index].phrase: phrase for index, phrase in edit.relabelled.items()}
        before, after = (
            [region.phrase for region in version if region.action != "erase"] for version in (scene.regions, regions)
        )
        if (prompt := follow_regions(reworded, before, after, renames)) != reworded:
            repairs.append("Changed the prompt to match the regions.")
    return prompt, repairs


def _negative_prompt(scene: Scene, edit: Edit) -> str:
    """It gains what is to be avoided, and loses what has been asked for after all."""
    old, wanted = scene.negative_prompt.split(","), [*edit.relabelled.values(), *(phrase for phrase, _ in edit.added)]
    new = [f" {thing}" for thing in dict.fromkeys(edit.avoided) if not any(same_thing(thing, part) for part in old)]
    parts = [part for part in old + new if not any(same_thing(part, phrase) for phrase in wanted)]
    return scene.negative_prompt if parts == old else ",".join(parts).strip(", ")
