"""From annotations to scenes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from reground.errors import InputError, blaming
from reground.formats.annotations.record import Annotated
from reground.spec.boxes import in_pixels
from reground.spec.phrases import counted
from reground.spec.scene import Region, Scene
from reground.spec.values import quoted

DEFAULT_TEMPLATE = "a photo of {objects}"
MOST_BOXES = 30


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


def renamed(images: Sequence[Annotated], names: Mapping[str, str]) -> None:
    """Give classes other names, in place. An empty name drops the class."""
    present = {label for image in images for label, _ in image.objects}
    if unknown := [name for name in names if name not in present]:
        raise InputError(
            f"There is no class {quoted(unknown[0])} to rename. The classes are: {quoted(sorted(present))}"
        )
    for image in images:
        image.left_out += [f"boxes of {quoted(label)}" for label, _ in image.objects if not names.get(label, label)]
        image.objects = [(name, box) for label, box in image.objects if (name := names.get(label, label))]


def as_scenes(
    images: Sequence[Annotated], templates: Templates, most_boxes: int = MOST_BOXES
) -> tuple[list[Scene], Counter[str]]:
    """A scene for each usable image, on a canvas of its size, and how many things were left out for each reason."""
    scenes, left_out, rng = [], Counter(reason for image in images for reason in image.left_out), Random(0)
    for image in images:
        if not 0 < len(image.objects) <= most_boxes:
            left_out[f"images with over {most_boxes} boxes" if image.objects else "images with no box"] += 1
            continue
        with blaming(image.name):
            regions = [Region(phrase=label, box=in_pixels(box, image.size or (1, 1))) for label, box in image.objects]
            prompt = image.caption or templates.prompt([label for label, _ in image.objects], rng)
            scenes.append(Scene(prompt=prompt, regions=regions, canvas=image.size))
    return scenes, left_out
