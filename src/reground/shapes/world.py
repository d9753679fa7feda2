"""The world that the bundled `shapes` model knows: what it looks like, and how it is put into words."""

import math
from dataclasses import dataclass
from random import Random

from PIL import Image, ImageDraw

from reground.spec.boxes import Box, area, shared_area
from reground.spec.phrases import counted
from reground.spec.rasters import RGB
from reground.spec.scene import Region, Scene

SHAPES = ("circle", "square", "triangle", "diamond", "cross", "ring")
COLOURS: dict[str, RGB] = {
    "red": (225, 40, 45),
    "green": (35, 170, 70),
    "blue": (40, 90, 230),
    "yellow": (250, 215, 20),
    "purple": (160, 60, 200),
    "orange": (250, 130, 20),
}
BACKGROUNDS: dict[str, RGB] = {
    "snow": (246, 247, 250),
    "night": (14, 15, 26),
    "sand": (224, 202, 162),
    "water": (160, 212, 232),
}
BLACK, WHITE = (16, 16, 16), (245, 245, 245)
PLURALS = {shape: shape + ("es" if shape.endswith("s") else "s") for shape in SHAPES}
NUMBERS = ("one", "two", "three", "four", "five", "six")
STYLE = "in black and white"
VOCABULARY = (
    *SHAPES,
    *PLURALS.values(),
    *COLOURS,
    *BACKGROUNDS,
    *NUMBERS,
    *STYLE.split(),
    *("a", "an", "the", "on", "at", "with", ",", "."),
)
MOST_FIGURES = len(NUMBERS)

_ARM = 0.32  # where the arms of a cross begin, as a share of its box
_CORNERS: dict[str, list[tuple[float, float]]] = {
    "square": [(0, 0), (1, 0), (1, 1), (0, 1)],
    "triangle": [(0.5, 0), (1, 1), (0, 1)],
    "diamond": [(0.5, 0), (1, 0.5), (0.5, 1), (0, 0.5)],
}
_SUPERSAMPLING = 4


@dataclass(frozen=True)
class Figure:
    """A shape that fills its box."""

    shape: str
    colour: str
    box: Box

    @property
    def phrase(self) -> str:
        return f"{self.colour} {self.shape}"


@dataclass(frozen=True)
class Picture:
    figures: tuple[Figure, ...]
    background: str
    black_and_white: bool = False


def silhouette(shape: str, box: Box, size: tuple[int, int]) -> Image.Image:
    """The anti-aliased coverage of a shape, as a greyscale image of `size` (width, height)."""
    width, height = size[0] * _SUPERSAMPLING, size[1] * _SUPERSAMPLING
    mask = Image.new("L", (width, height))
    draw = ImageDraw.Draw(mask)

    def at(u: float, v: float) -> tuple[float, float]:
        return (box[0] + u * (box[2] - box[0])) * width, (box[1] + v * (box[3] - box[1])) * height

    if shape in _CORNERS:
        draw.polygon([at(u, v) for u, v in _CORNERS[shape]], fill=255)
    elif shape == "cross":
        draw.rectangle([at(0, _ARM), at(1, 1 - _ARM)], fill=255)
        draw.rectangle([at(_ARM, 0), at(1 - _ARM, 1)], fill=255)
    else:
        draw.ellipse([at(0, 0), at(1, 1)], fill=255)
        if shape == "ring":
            draw.ellipse([at(0.24, 0.24), at(0.76, 0.76)], fill=0)
    return mask.reduce(_SUPERSAMPLING)


def render(picture: Picture, size: tuple[int, int] = (128, 128)) -> Image.Image:
    image = Image.new("RGB", size, BACKGROUNDS[picture.background])
    ink = WHITE if picture.background == "night" else BLACK
    if picture.black_and_white:
        image = image.convert("L").convert("RGB")
    for figure in picture.figures:
        colour = ink if picture.black_and_white else COLOURS[figure.colour]
        image.paste(colour, mask=silhouette(figure.shape, figure.box, size))
    return image


def random_picture(rng: Random, count: int, *, aspect: float = 1.0, overlap: float = 0.0) -> Picture:
    """`count` figures on a canvas `aspect` times as wide as high. Boxes share at most `overlap` of their area."""
    figures: list[Figure] = []
    for box in _random_boxes(rng, count, aspect, overlap):
        if figures and rng.random() < 0.15:
            twin = rng.choice(figures)
            figures.append(Figure(twin.shape, twin.colour, box))
        else:
            figures.append(Figure(rng.choice(SHAPES), rng.choice(list(COLOURS)), box))
    return Picture(tuple(figures), rng.choice(list(BACKGROUNDS)))


def _random_boxes(rng: Random, count: int, aspect: float, overlap: float) -> list[Box]:
    largest = (0.85, 0.6, 0.5, 0.44, 0.38, 0.36)[count - 1]
    while True:
        boxes: list[Box] = []
        for _ in range(count):
            side, stretch = rng.uniform(0.22, largest), math.exp(rng.gauss(0, 0.11))
            width, height = min(1.0, side * stretch / aspect**0.5), min(1.0, side / stretch * aspect**0.5)
            for _ in range(40):
                x, y = rng.uniform(0, 1 - width), rng.uniform(0, 1 - height)
                box = (x, y, x + width, y + height)
                if all(shared_area(box, other) <= overlap * min(area(box), area(other)) for other in boxes):
                    boxes.append(box)
                    break
        if len(boxes) == count:
            return boxes


def describe(phrases: list[str], background: str | None, black_and_white: bool = False) -> str:
    """A prompt such as "two red circles and a square on snow"."""
    parts = [counted(phrases)]
    if background:
        parts.append("at night" if background == "night" else f"on {background}")
    if black_and_white:
        parts.append(STYLE)
    return " ".join(filter(None, parts))


def scene_of(picture: Picture) -> Scene:
    """The scene that asks for a picture, with every figure named and boxed."""
    prompt = describe([figure.phrase for figure in picture.figures], picture.background, picture.black_and_white)
    return Scene(prompt=prompt, regions=[Region(phrase=figure.phrase, box=figure.box) for figure in picture.figures])
