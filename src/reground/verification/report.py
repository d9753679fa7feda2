"""What verification found in an image."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from PIL import Image

from reground.formats.drawing import draw_regions
from reground.spec.boxes import Box
from reground.spec.scene import Scene
from reground.spec.values import quoted
from reground.verification.detection import Detection

_VERDICTS: dict[str, dict[bool | None, str]] = {
    "draw": {True: "found", False: "missing", None: "unchecked"},
    "keep": {True: "kept"},
    "erase": {True: "erased", False: "not erased", None: "unchecked"},
}


@dataclass(frozen=True)
class RegionReport:
    """`found` says whether the region is as asked, and is None if the detector cannot tell.

    A kept region always is, and an erased one when it is empty. The other fields describe the matched detection.
    """

    phrase: str
    found: bool | None
    iou: float | None = None
    score: float | None = None
    label: str | None = None  # what was checked, which may be less than the phrase says
    box: Box | None = None
    action: Literal["draw", "keep", "erase"] = "draw"

    def __str__(self) -> str:
        name = quoted(self.phrase) if self.phrase else "region"
        match = f": {self.label}, IoU {self.iou:.2f}, score {self.score:.2f}" if self.label else ""
        return f"{_VERDICTS[self.action][self.found]} {name}{match}"


@dataclass(frozen=True)
class Verification:
    detector: str
    regions: tuple[RegionReport, ...]
    extras: tuple[Detection, ...]  # objects that no region asked for
    attempts: int = 1
    strays: tuple[Detection, ...] = ()  # the extras of the settings' `classes`
    surplus: tuple[Detection, ...] = ()  # the extras that are one copy too many of a region's thing
    doubtful: tuple[Detection, ...] = ()  # what may be of the settings' `classes`, but is too unclear to label

    @property
    def unwanted(self) -> tuple[Detection, ...]:
        """Every object that fails the image."""
        return tuple(dict.fromkeys(self.strays + self.surplus + self.doubtful))

    @property
    def passed(self) -> bool | None:
        """False if a region is missing or an object is unwanted. Otherwise True, or None if a region is unchecked."""
        verdicts = [region.found for region in self.regions]
        return False if False in verdicts or self.unwanted else None if None in verdicts else True

    @property
    def merit(self) -> tuple[float, ...]:
        """Orders attempts at one scene: by regions found, then by fewer unwanted and extra objects, then by overlap."""
        found = [region.iou or 0.0 for region in self.regions if region.found]
        return len(found), -len(self.unwanted), -len(self.extras), sum(found)

    def overlay(self, image: Image.Image, scene: Scene) -> Image.Image:
        """The image with its regions in the colours of their verdicts, and its unwanted objects."""
        extras = [(found.label, found.box) for found in self.unwanted]
        return draw_regions(image, scene, verdicts=[region.found for region in self.regions], extras=extras)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, as in the JSON that the commands print."""
        return {"passed": self.passed, **asdict(self)}

    def __str__(self) -> str:
        kinds = dict.fromkeys(self.extras, "extra") | dict.fromkeys(self.doubtful, "doubtful")
        kinds |= dict.fromkeys(self.strays, "stray") | dict.fromkeys(self.surplus, "surplus")
        objects = (
            f"{kind} {quoted(found.label)} at {' '.join(f'{corner:.2f}' for corner in found.box)}"
            for found, kind in kinds.items()
        )
        return "\n".join([*map(str, self.regions), *objects, f"checked by {self.detector}, attempts: {self.attempts}"])
