"""The unit of a long run: a few scenes in a row, and a file that records those that are done."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reground.formats.files import read_json, write_json
from reground.spec.rasters import is_whole

CHUNK_SCENES = 32

Entry = dict[str, Any]  # what is recorded of one scene. "file" names its image, from the chunk's folder, or is None


@dataclass(frozen=True)
class Chunk:
    """Batches never cross chunks, so they are the same however a run is shared out or interrupted."""

    folder: Path
    indices: range
    remakes_deleted: bool = True  # otherwise a deleted image's entry has no "file", and its name under "deleted"

    @property
    def _record(self) -> Path:
        return self.folder / "records" / f"{self.indices.start:06}.json"

    def entries(self) -> dict[int, Entry]:
        """An entry is written after its image, so an image that is missing was deleted by the user."""
        entries = {at: entry for at, entry in self._stored().items() if at in self.indices}
        deleted = {at for at, entry in entries.items() if entry["file"] and not (self.folder / entry["file"]).exists()}
        if self.remakes_deleted:
            return {at: entry for at, entry in entries.items() if at not in deleted}
        return entries | {at: entries[at] | {"file": None, "deleted": entries[at]["file"]} for at in deleted}

    def forget_truncated(self) -> list[Path]:
        """Have the images that are cut short made again, and return their paths. Call it while `working`."""
        paths = {at: self.folder / entry["file"] for at, entry in self.entries().items() if entry["file"]}
        if truncated := {at: path for at, path in paths.items() if not is_whole(path)}:
            self.forget(truncated)
        return list(truncated.values())

    def forget(self, indices: Collection[int]) -> None:
        self._store({at: entry for at, entry in self._stored().items() if at not in indices})

    def write(self, entries: dict[int, Entry]) -> None:
        """Add entries. That of a deleted image stays as it was, so the image counts again if it is put back."""
        self._store(self._stored() | {at: entry for at, entry in entries.items() if "deleted" not in entry})

    def left(self) -> int:
        return len(self.indices) - len(self.entries())

    def _stored(self) -> dict[int, Entry]:
        return {int(at): entry for at, entry in read_json(self._record).items()} if self._record.exists() else {}

    def _store(self, entries: dict[int, Entry]) -> None:
        write_json(self._record, dict(sorted(entries.items())))


def chunks_of(folder: Path, count: int, *, remakes_deleted: bool = True) -> list[Chunk]:
    starts = range(0, count, CHUNK_SCENES)
    return [Chunk(folder, range(start, min(count, start + CHUNK_SCENES)), remakes_deleted) for start in starts]


def entries_of(chunks: list[Chunk]) -> Iterator[tuple[int, Entry]]:
    for chunk in chunks:
        yield from chunk.entries().items()
