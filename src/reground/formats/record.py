"""All that made an image, as saved images and scene files hold it."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from reground.formats import legacy
from reground.formats.paths import picture_fields, refuse_paths, resolve_paths
from reground.spec import rasters
from reground.spec.painting import blank, painted_pixels
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.spec.source import ModelSource
from reground.spec.values import Value, check_version

RECORD_VERSION = 3


class Record(Value):
    version: Literal[3] = 3
    scene: Scene
    settings: Settings
    model: ModelSource

    @classmethod
    def of(cls, scene: Scene, settings: Settings, model: ModelSource) -> Self:
        # The seed stands once, in the settings, where a new seed can override it.
        return cls(scene=scene.replace(seed=None), settings=settings, model=model)

    @classmethod
    def from_json(cls, fields: dict[str, Any], folder: Path | None = None) -> Self:
        """Paths start from `folder`. Without one, as for an upload, no picture may be a path."""
        if not folder:
            refuse_paths(fields.get("scene"))
            return cls(**fields)
        resolve_paths(fields.get("scene"), folder)
        record = cls(**fields)
        return record.replace(model=record.model.found_from(folder))

    def to_json(self, folder: Path, *, embed_pictures: bool = False) -> dict[str, Any]:
        """For a file in `folder`. Pictures, which may be private, are only named unless they are to be embedded."""
        stored = self.replace(model=self.model.relative_to(folder)).model_dump(mode="json", exclude_none=True)
        places = [(holder, key) for holder, key in picture_fields(stored["scene"]) if key != "mask"]
        for (holder, key), picture in zip(places, pictures(self.scene).values(), strict=True):
            if not embed_pictures:
                holder[key] = rasters.withhold(picture)
            elif isinstance(picture, rasters.Linked):
                holder[key] = rasters.embed_photo(picture)
        return stored

    def is_of(self, other: "Record") -> bool:
        """Whether the image that this record was read from is the one that `other` makes."""
        stored, given = pictures(self.scene), pictures(other.scene)
        model = other.model if self.model.fingerprints else other.model.replace(fingerprints=None)
        return (
            self.settings.model_dump(mode="json") == other.settings.model_dump(mode="json")
            and self.model == model
            and (_without_pictures(self.scene), stored.keys()) == (_without_pictures(other.scene), given.keys())
            and all(_same_picture(stored[field], given[field], field, self.scene) for field in stored)
        )

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, fields: Any) -> Any:
        return legacy.upgrade_record(check_version(fields, RECORD_VERSION, "The image's metadata"))


def pictures(scene: Scene) -> dict[str, str]:
    """Each picture but the masks, by its field."""
    named = {"control_image": scene.control_image, "source_image": scene.source_image}
    named |= {f"regions.{index}.image": region.image for index, region in enumerate(scene.regions)}
    return {field: picture for field, picture in named.items() if picture}


def require_pictures(scene: Scene, *, of_kept: bool = True) -> None:
    """Ask for a picture that the scene's file only named. A kept region's reference is not drawn from."""
    spared = [f"regions.{at}.image" for at, region in enumerate(scene.regions) if region.action == "keep"]
    for field, picture in pictures(scene).items():
        if picture.startswith(rasters.WITHHELD) and (of_kept or field not in spared):
            rasters.refuse_withheld(picture, _title(scene, field), field)


def replaced_pictures(stored: Scene, now: Scene) -> list[str]:
    """A warning for each picture that was named in a file, and has been given as another."""
    given = pictures(now)
    return [
        f"{_title(stored, field)} is not the file that the earlier image was made with."
        for field, picture in pictures(stored).items()
        if picture.startswith(rasters.WITHHELD) and field in given and not rasters.same_picture(picture, given[field])
    ]


def _without_pictures(scene: Scene) -> Scene:
    regions = [region.replace(image=None) for region in scene.regions]
    return scene.replace(control_image=None, source_image=None, regions=regions)


def _same_picture(stored: str, given: str, field: str, scene: Scene) -> bool:
    """A painted image stands in for its source, from which it differs in the regions."""
    if field != "source_image" or stored.startswith(rasters.WITHHELD):
        return rasters.same_picture(stored, given)
    ours, theirs = rasters.decode(stored), rasters.decode(given)
    for image in (ours, theirs):
        blank(image, painted_pixels(scene, image.size))
    return (ours.size, ours.tobytes()) == (theirs.size, theirs.tobytes())


def _title(scene: Scene, field: str) -> str:
    if field.startswith("regions"):
        return f"The reference image of {scene.region_name(int(field.split('.')[1]))}"
    return f"The {field.replace('_', ' ')}"
