"""The unit of a long run: a few scenes in a row, and a file that records those that are done."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reground.formats.files import read_json, write_json

CHUNK_SCENES = 32

Entry = dict[str, Any]  # what is recorded of one scene. "file" names its image, from the chunk's folder, or is None


@dataclass(frozen=True)
class Chunk:
    """Batches never cross chunks, so they are the same however a run is shared out or interrupted."""

    folder: Path
    indices: range

    @property
    def _record(self) -> Path:
        return self.folder / "records" / f"{self.indices.start:06}.json"

    def entries(self) -> dict[int, Entry]:
        """An entry is written after its image, and counts only while that image is there."""
        stored = read_json(self._record) if self._record.exists() else {}
        return {
            int(at): entry
            for at, entry in stored.items()
            if not entry["file"] or (self.folder / entry["file"]).exists()
        }

    def write(self, entries: dict[int, Entry]) -> None:
        write_json(self._record, dict(sorted(entries.items())))

    def left(self) -> int:
        return len(self.indices) - len(self.entries())


def chunks_of(folder: Path, count: int) -> list[Chunk]:
    return [Chunk(folder, range(start, min(count, start + CHUNK_SCENES))) for start in range(0, count, CHUNK_SCENES)]


def entries_of(chunks: list[Chunk]) -> Iterator[tuple[int, Entry]]:
    for chunk in chunks:
        yield from chunk.entries().items()
