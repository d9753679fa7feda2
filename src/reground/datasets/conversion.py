"""From annotations to scenes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from reground.errors import InputError, blaming
from reground.formats.annotations.pictures import with_pictures
from reground.formats.annotations.record import Annotated, AnnotationSet, Label
from reground.spec.boxes import Box
from reground.spec.phrases import counted
from reground.spec.prompts import escape
from reground.spec.rasters import link_photo
from reground.spec.scene import GROUNDING_SLOTS, Region, Scene
from reground.spec.values import quoted

DEFAULT_TEMPLATE = "a photo of {objects}"


@dataclass(frozen=True)
class Templates:
    """Prompts in which {objects} stands for words such as "two cats and a dog"."""

    texts: Sequence[str] = (DEFAULT_TEMPLATE,)

    def __post_init__(self) -> None:
        for text in self.texts:
            if set("{}") & set(text.replace("{objects}", "")):
                raise InputError(f"The template {quoted(text)} has a brace. Its only field is {{objects}}.")

    def prompt(self, phrases: Sequence[str], rng: Random) -> str:
        return rng.choice(self.texts).replace("{objects}", object_words(phrases))


def object_words(phrases: Sequence[str]) -> str:
    return counted(phrases) if phrases else "nothing"


def objects_in(scene: Scene) -> list[tuple[str, Box]]:
    """The phrase and box of each single object that the finished image has."""
    return [
        (region.phrase, box)
        for region, box in scene.placed
        if region.action != "erase" and not Label(region.phrase, box, region.annotation or {}).crowd
    ]


def rename(found: AnnotationSet, names: Mapping[str, str]) -> None:
    """Give classes other names, in place. An empty name drops the class, and one that is taken joins the two."""
    present = [category["name"] for category in found.categories]
    if unknown := [name for name in names if name not in present]:
        raise InputError(
            f"There is no class {quoted(unknown[0])} to rename. The classes are: {quoted(sorted(present))}"
        )
    for image in found.images:
        for label in image.labels:
            if not names.get(label.name, label.name):
                found.left_out.add(f"boxes of {quoted(label.name)}")
        image.labels = [
            replace(label, name=name) for label in image.labels if (name := names.get(label.name, label.name))
        ]
    renamed = [category for category in found.categories if category["name"] in names]
    found.categories = [category for category in found.categories if category["name"] not in names]
    for category in renamed:
        found.add_categories([category | {"name": name}] if (name := names[category["name"]]) else [])


def _prompt(image: Annotated, templates: Templates, rng: Random) -> str:
    return escape(image.caption or "") or templates.prompt([escape(name) for name, _ in image.objects], rng)


def as_scenes(found: AnnotationSet, templates: Templates, most_boxes: int = GROUNDING_SLOTS) -> Iterator[Scene]:
    """A scene for each usable image, on a canvas of its size. The rest is counted in `found.left_out`."""
    rng = Random(0)
    for image in found.images:
        labels = [label for label in image.labels if not label.crowd]
        for _ in range(len(image.labels) - len(labels)):
            found.left_out.add("crowds")
        if not 0 < len(labels) <= most_boxes:
            found.left_out.add(f"images with over {most_boxes} boxes" if labels else "images with no box")
            continue
        with found.left_out.on_error("images that make no valid scene"), blaming(image.name):
            regions = [Region(phrase=escape(label.name), box=label.box) for label in labels]
            prompt = _prompt(image, templates, rng)
            yield Scene(prompt=prompt, regions=regions, canvas=image.size, split=image.split)


def as_kept_scenes(found: AnnotationSet, templates: Templates) -> Iterator[Scene]:
    """A scene for each picture, with a `keep` region for every label. Empty backgrounds count too."""
    rng = Random(0)
    for image in with_pictures(found):
        if not image.complete:
            found.left_out.add("images that lost a label", f"{image.picture} may have an object with no label.")
            continue
        with found.left_out.on_error("images that make no valid scene"), blaming(image.name):
            regions = [
                Region(phrase=escape(label.name), box=label.box, action="keep", annotation=dict(label.fields) or None)
                for label in image.labels
            ]
            assert image.picture
            prompt = _prompt(image, templates, rng)
            yield Scene(
                prompt=prompt,
                regions=regions,
                canvas=image.size,
                source_image=link_photo(image.picture),
                split=image.split,
            )
