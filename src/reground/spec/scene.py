"""What to draw: a prompt and labelled regions."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, PlainValidator, field_validator, model_validator

from reground.errors import InputError
from reground.spec import prompts, rasters
from reground.spec.boxes import Box, area, in_fractions
from reground.spec.sketch import sketch
from reground.spec.values import Value, check_version, quoted

SCENE_VERSION = 2
MOST_CHARACTERS = 10_000
MOST_REGIONS = 1000
MOST_LAYER = 1000
GROUNDING_SLOTS = 30  # GLIGEN attends to empty slots too, so their number is part of the trained model
CORNERS = ("x0", "y0", "x1", "y1")

_LORA_TAG = re.compile(r"<(?:lora|lyco):([^:<>]*+):?+([^:<>]*+)[^<>]*+>", re.IGNORECASE)


def tidy_text(text: str) -> str:
    """Tokenizers read any run of white space as one space, so texts that differ only in that are equal."""
    return " ".join(unicodedata.normalize("NFC", text).split())


Text = Annotated[str, Field(max_length=MOST_CHARACTERS), AfterValidator(tidy_text)]
CanvasSide = Annotated[int, Field(gt=0, le=1_000_000)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
Mask = Annotated[str, PlainValidator(rasters.embed_mask, json_schema_input_type=str)]
SmallImage = Annotated[str, PlainValidator(rasters.embed_picture, json_schema_input_type=str)]
Photo = Annotated[str, PlainValidator(rasters.link_photo, json_schema_input_type=str)]


def region_name(index: int, phrase: object) -> str:
    return f"Region {index + 1} ({quoted(phrase)})"


class Region(Value):
    """A phrase and where it goes: a box (x0, y0, x1, y1), a mask that spans the image, or both.

    `mask` and `image` take a path or a PIL image. Without a box, the mask's bounds serve where one is needed.
    """

    phrase: Text = ""  # only a region to erase may have none
    box: Box | None = None
    mask: Mask | None = Field(default=None, repr=False)
    image: SmallImage | None = Field(default=None, repr=False)  # what the thing looks like
    layer: int = Field(default=0, ge=-MOST_LAYER, le=MOST_LAYER)  # higher is nearer
    weight: float = Field(default=1.0, gt=0, le=10)  # how strongly its phrase acts
    action: Literal["draw", "keep", "erase"] = "draw"  # what is done there in a source image
    annotation: dict[str, JsonValue] | None = Field(default=None, repr=False)  # a kept object's original label

    @field_validator("box", mode="before")
    @classmethod
    def _check_box(cls, box: Any) -> Box | None:
        if box is None:
            return None
        try:
            if isinstance(box, str | Mapping) or any(isinstance(corner, bool) for corner in box):
                raise TypeError
            x0, y0, x1, y1 = corners = [float(corner) for corner in box]
        except (TypeError, ValueError, OverflowError):
            raise InputError(
                f"The box is {quoted(box)}. Give four numbers, x0 y0 x1 y1, with a decimal point."
            ) from None
        for name, corner in zip(CORNERS, corners, strict=True):
            if not math.isfinite(corner):
                raise InputError(f"The box has {name} = {corner}. Give a finite number.")
        for axis, start, end in (("x", x0, x1), ("y", y0, y1)):
            if end <= start:
                raise InputError(
                    f"The box is {'empty' if end == start else 'reversed'}: {axis}0 = {start:g} and {axis}1 = {end:g}. "
                    "Give the top left corner and then the bottom right one, not a width and height."
                )
        return x0, y0, x1, y1

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        if not self.phrase and self.action != "erase":
            raise InputError("The phrase is empty. Say what goes there.", "phrase")
        if self.box is None and self.mask is None:
            raise InputError("The region has no place. Give it a box or a mask.")
        return self


class Scene(Value):
    """A prompt and its regions. Boxes are fractions of the image, or pixels of `canvas` (width, height)."""

    version: Literal[2] = 2
    prompt: Text
    negative_prompt: Text = ""
    regions: Annotated[Sequence[Region], Field(max_length=MOST_REGIONS), AfterValidator(tuple)] = ()
    canvas: tuple[CanvasSide, CanvasSide] | None = None
    seed: Seed | None = None
    control_image: SmallImage | None = Field(default=None, repr=False)
    source_image: Photo | None = Field(default=None, repr=False)  # the regions are painted into it
    split: Literal["train", "val", "test"] | None = None  # of the annotated set that it came from

    @property
    def boxes(self) -> list[Box]:
        """Each region's box in fractions of the image."""
        return [self._fractions(region) for region in self.regions]

    @property
    def placed(self) -> list[tuple[Region, Box]]:
        """Each region with its box in fractions of the image."""
        return [(region, self._fractions(region)) for region in self.regions]

    @property
    def shape(self) -> tuple[int, int] | None:
        """The size of its source image, or else its canvas."""
        return rasters.size_of(self.source_image) if self.source_image else self.canvas

    @property
    def aspect(self) -> float:
        width, height = self.shape or (1, 1)
        return width / height

    @property
    def paints(self) -> bool:
        """Whether it draws or erases regions of a source image."""
        return bool(self.source_image) and any(region.action != "keep" for region in self.regions)

    @property
    def depth_order(self) -> list[int]:
        """The regions' indices, farthest first. In one layer the smaller is nearer, so a cat stays on its sofa."""
        depths = [(region.layer, -area(box)) for region, box in self.placed]
        return sorted(range(len(depths)), key=depths.__getitem__)

    @property
    def texts(self) -> dict[str, str]:
        """Every text, by its field."""
        phrases = {f"regions.{index}.phrase": region.phrase for index, region in enumerate(self.regions)}
        return {"prompt": self.prompt, "negative_prompt": self.negative_prompt} | phrases

    def region_name(self, index: int) -> str:
        return region_name(index, self.regions[index].phrase)

    def only_drawn(self) -> Self:
        """Without the regions that are kept or erased."""
        regions = [region for region in self.regions if region.action == "draw"]
        return self if len(regions) == len(self.regions) else self.replace(regions=regions)

    def _repr_svg_(self) -> str:
        return sketch(self.prompt, [(region.phrase or region.action, box) for region, box in self.placed], self.aspect)

    def _fractions(self, region: Region) -> Box:
        if region.box:
            return in_fractions(region.box, self.canvas or (1, 1))
        assert region.mask
        return rasters.bounds(region.mask)

    @model_validator(mode="before")
    @classmethod
    def _check_version(cls, fields: Any) -> Any:
        fields = check_version(fields, SCENE_VERSION, "The scene")
        return _from_version_1(fields) if isinstance(fields, dict) and fields.get("version") == 1 else fields

    @field_validator("regions", mode="before")
    @classmethod
    def _count_regions(cls, regions: Any) -> Any:
        """pydantic would validate them all before it counts them."""
        if isinstance(regions, list | tuple) and len(regions) > MOST_REGIONS:
            raise InputError(f"The scene has {len(regions)} regions, and the most is {MOST_REGIONS}. Remove some.")
        return regions

    @model_validator(mode="after")
    def _check_texts(self) -> Self:
        for field, text in self.texts.items():
            if "(" in text or "[" in text:  # only brackets have limits, and every copy of a scene comes through here
                prompts.parse(text, quoted(text), field)
            if tag := _LORA_TAG.search(text):
                raise InputError(
                    f"{quoted(tag[0])} would be read as words. Take it out, and load the model with the LoRA "
                    f"{quoted(f'{tag[1]}.safetensors:{tag[2] or 1}')}.",
                    field,
                )
            if tag := re.search(r"<(?:lora|lyco):[^<>]*", text, re.IGNORECASE):
                raise InputError(f"{quoted(tag[0])} is a LoRA tag that was cut off. Take it out.", field)
        return self

    @model_validator(mode="after")
    def _check_boxes(self) -> Self:
        limits = (self.canvas or (1, 1)) * 2
        for index, region in enumerate(self.regions):
            for name, corner, limit in zip(CORNERS, region.box or (), limits, strict=False):
                if not 0 <= corner <= limit:
                    raise InputError(
                        f"{self.region_name(index)} has {name} = {corner:.10g}, {self._way_out(corner)}",
                        f"regions.{index}.box",
                    )
        if self.canvas and min(self.canvas) > 16:
            for index, region in enumerate(self.regions):
                if region.box and max(region.box) <= 1:
                    raise InputError(
                        f"{self.region_name(index)} has the box {quoted(region.box)}, which is under a pixel of the "
                        "canvas. Give pixels, or leave the canvas out to use fractions.",
                        f"regions.{index}.box",
                    )
        return self

    def _way_out(self, corner: float) -> str:
        if self.canvas:
            return f"which is off the {self.canvas[0]} x {self.canvas[1]} canvas. Move the box onto it."
        if corner < 2:
            return "which is off the canvas: coordinates are fractions from 0 to 1. Move the box onto it."
        return "but coordinates are fractions from 0 to 1. For pixels, give the canvas: its width and height."

    @classmethod
    def _explain(cls, error: Mapping[str, Any], fields: Mapping[str, Any]) -> str:
        match error["loc"], error["input"]:
            case _ if error["type"] == "string_unicode":
                pass
            case ("regions", int(index), *_), dict(region) if error["type"] == "value_error":
                return f"{region_name(index, region.get('phrase', ''))}: {error['ctx']['error']}"
            case ("regions", int(index), *_), other:
                return f'Region {index + 1} is {quoted(other)}. Write {{"phrase": "cat", "box": [x0, y0, x1, y1]}}.'
        return super()._explain(error, fields)


def _from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had no prompt syntax, and read 32 bits of a seed. What is invalid is left for validation to explain."""

    def escaped(part: Any, *keys: str) -> Any:
        part = part.given if isinstance(part, Region) else part
        if not isinstance(part, dict):
            return part
        return part | {key: prompts.escape(part[key]) for key in keys if isinstance(part.get(key), str)}

    fields = escaped(fields, "prompt", "negative_prompt") | {"version": SCENE_VERSION}
    if isinstance(fields.get("regions"), list | tuple):
        fields["regions"] = [escaped(region, "phrase") for region in fields["regions"]]
    if isinstance(fields.get("seed"), int) and 0 <= fields["seed"] < 2**63:
        fields["seed"] %= 2**32
    return fields
