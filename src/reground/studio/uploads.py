"""Pictures that were uploaded, kept as they came under their SHA-256. A scene names one as `upload:SHA256`."""

import base64
import hashlib
import io
import os
import re
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from reground.errors import InputError
from reground.formats.files import write_bytes
from reground.formats.paths import picture_fields, refuse_paths
from reground.formats.record import pictures, require_pictures
from reground.formats.scenes import scene_json
from reground.spec import rasters
from reground.spec.boxes import in_pixels
from reground.spec.scene import Scene

PREFIX = "upload:"
REFERENCE = re.compile(rf"{PREFIX}([0-9a-f]{{64}})")
PREVIEW_SIDE = 1600
UNUSED_DAYS = 30  # after which a picture that no history entry needs is deleted


class Uploads:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, data: bytes) -> str:
        with rasters.opened(io.BytesIO(data)) as image:
            image.load()
        digest = hashlib.sha256(data).hexdigest()
        if not self._find(digest):
            write_bytes(self._folder / digest, data, overwrite=True)
        return PREFIX + digest

    def path(self, reference: str, field: str | None = None) -> Path:
        if not (match := REFERENCE.fullmatch(reference)) or not (path := self._find(match[1])):
            raise InputError("The studio no longer has this picture. Open it again.", field)
        return path

    def preview(self, reference: str) -> bytes:
        """Upright and small, as a JPEG, since browsers cannot show every format that we read."""
        image = rasters.decode(rasters.link_photo(self.path(reference)))
        image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
        return rasters.file_bytes(image.convert("RGB"), "JPEG", quality=92, icc_profile=image.info.get("icc_profile"))

    def read_scene(self, fields: Any) -> Scene:
        """From a request's JSON, in which a picture is embedded or an upload, and never a path. It is used up."""
        if not isinstance(fields, dict):
            raise InputError("The scene must be a JSON object, {...}.")
        paths = []
        for holder, key in picture_fields(fields):
            if holder[key].startswith(PREFIX):
                paths.append((holder, key, self.path(holder.pop(key), key if holder is fields else "regions")))
            # A saved image names its private pictures by the same hash.
            elif (name := re.match(rf"{rasters.WITHHELD}([0-9a-f]{{64}}):", holder[key])) and self._find(name[1]):
                paths.append((holder, key, self._folder / name[1]))
        refuse_paths(fields)
        for holder, key, path in paths:
            holder[key] = path
        scene = Scene(**fields)
        try:
            require_pictures(scene)
        except InputError as error:
            raise InputError(f"{error} Open that picture here first, and then this file.", error.field) from None
        return scene

    def scene_json(self, scene: Scene) -> dict[str, Any]:
        """For the page: each picture is an upload, and each region has a box, also one that had only a mask."""
        regions = [
            region.replace(box=region.box or in_pixels(box, scene.canvas or (1, 1))) for region, box in scene.placed
        ]
        fields = scene_json(scene.replace(regions=regions))
        places = [(holder, key) for holder, key in picture_fields(fields) if key != "mask"]
        for (holder, key), picture in zip(places, pictures(scene).values(), strict=True):
            holder[key] = self._reference(picture)
        return fields

    def remove(self, digests: Collection[str]) -> None:
        for digest in digests:
            (self._folder / digest).unlink(missing_ok=True)

    def stale(self) -> set[str]:
        oldest = time.time() - UNUSED_DAYS * 86_400
        return {path.name for path in self._folder.glob("*") if path.stat().st_atime < oldest}

    def _reference(self, picture: str) -> str:
        if isinstance(picture, rasters.Linked):
            return PREFIX + Path(picture).name
        if self._find(digest := rasters.withhold(picture).split(":")[1]):
            return PREFIX + digest
        return self.add(base64.b64decode(picture.removeprefix(rasters.PREFIX)))

    def _find(self, digest: str) -> Path | None:
        """Notes the use in the access time. The modification time tells a scene that its picture has not changed."""
        if not (path := self._folder / digest).is_file():
            return None
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
        return path
