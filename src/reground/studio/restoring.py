"""What the page can go on from: a dropped file, a history entry, or an edit of an entry's image."""

import io
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from reground.backbones.protocol import Backbone
from reground.errors import InputError
from reground.formats import legacy
from reground.formats.files import read_json
from reground.formats.images import parse_record, record_text
from reground.formats.record import Record
from reground.formats.scenes import is_record, scene_fields
from reground.spec import editing, rasters
from reground.spec.scene import Scene
from reground.spec.settings import Settings
from reground.studio.about import model_name
from reground.studio.history import History
from reground.studio.schemas import EditRequest, Opened, StoredRequest
from reground.studio.uploads import Uploads


@dataclass(frozen=True)
class Restorer:
    model: Backbone
    history: History
    uploads: Uploads

    def open_file(self, data: bytes, as_photo: bool) -> Opened:
        try:
            with rasters.opened(io.BytesIO(data)) as image:
                is_ours = record_text(image)
        except rasters.UnknownFormatError:
            return self._open_text(data)
        if is_ours and not as_photo:
            return self._open_record(parse_record(io.BytesIO(data)))
        return Opened(photo=self.uploads.add(data))

    def request(self, id: str, picture: int | None = None) -> StoredRequest:
        """What makes an entry again, or only one of its images."""
        entry, stored = self.history.entry(id), StoredRequest(**read_json(self.history.file(id, "request.json")))
        settings, against = legacy.upgrade_settings(_settings(stored.settings), entry.model, entry.version), None
        if stored.against is not None:
            meant = legacy.upgrade_settings(_settings(stored.against), entry.model, entry.version).given_json()
            against = {name: meant.get(name, value) for name, value in stored.against.items()}
        if entry.model != model_name(self.model):
            settings, against = settings.for_another_model(), None
        scene = self.uploads.scene_json(self.uploads.read_scene(stored.scene))
        if picture is None:
            return StoredRequest(scene=scene, settings=settings.given_json(), against=against, count=stored.count)
        self.history.file(id, f"{picture}.png")
        row, column = divmod(picture, len(entry.pictures) // stored.count)
        if against and column:
            settings = _settings(against).over(settings)
        return StoredRequest(scene=scene, settings=settings.replace(seed=(settings.seed or 0) + row).given_json())

    def edit(self, id: str, picture: int, edit: EditRequest) -> StoredRequest:
        """With no seed, or a region would be drawn again as it was."""
        earlier, changes = self.request(id, picture), dict[str, Any]()
        match edit:
            case EditRequest(action="redraw" | "erase", region=int(region)):
                changes[edit.action] = [region]
            case EditRequest(action="erase", box=tuple(box)):
                changes["erase"] = [box]
            case EditRequest(action="move", region=int(region), box=tuple(box)):
                changes["move"] = {region: box}
            case _ if edit.action != "keep":
                raise InputError(f"To {edit.action}, give a region{' and a box' * (edit.action == 'move')}.")
        image = self.uploads.path(self.uploads.add(self.history.file(id, f"{picture}.png").read_bytes()))
        scene = editing.edit(self.uploads.read_scene(earlier.scene), image, **changes)
        settings = _settings(earlier.settings).for_an_edit()
        return StoredRequest(scene=self.uploads.scene_json(scene), settings=settings.given_json())

    def _open_text(self, data: bytes) -> Opened:
        if b"{" not in data or b"\0\0\0\0" in data[:4096]:  # no JSON, or no text
            raise InputError("This is neither a picture nor a scene. Drop a PNG, JPEG, WebP or .json file.")
        fields = scene_fields(data)
        if is_record(fields):
            return self._open_record(Record.from_json(fields))
        return Opened(scene=self.uploads.scene_json(self.uploads.read_scene(fields)))

    def _open_record(self, record: Record) -> Opened:
        """A record gives every setting. Defaults are left out, so that the form shows what is special."""
        scene = self.uploads.scene_json(self._with_uploads(record.scene))
        if (made_by := PurePath(record.model.model).name) != model_name(self.model):
            warning = f"This was made with {made_by}. Its scene and seed are kept, with this model's settings."
            return Opened(scene=scene, settings=record.settings.for_another_model().given_json(), warning=warning)
        usual = self.model.defaults.settings.model_dump(mode="json")
        settings = record.settings.given_json()
        special = {name: value for name, value in settings.items() if value != usual[name] and name != "preset"}
        return Opened(scene=scene, settings=special)

    def _with_uploads(self, scene: Scene) -> Scene:
        return self.uploads.read_scene(scene.given | {"regions": [region.given for region in scene.regions]})


def _settings(fields: Any) -> Settings:
    return Settings(**fields)
