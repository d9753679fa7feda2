"""From annotations to scenes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from reground.errors import InputError, blaming
from reground.formats.annotations.record import AnnotationSet
from reground.spec.phrases import counted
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
        return rng.choice(self.texts).replace("{objects}", counted(phrases))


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
            regions = [Region(phrase=label.name, box=label.box) for label in labels]
            prompt = image.caption or templates.prompt([label.name for label in labels], rng)
            yield Scene(prompt=prompt, regions=regions, canvas=image.size)
