"""Finished jobs on disk: a folder each, with its images, its request and, written last, its entry."""

import logging
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from reground.formats.files import read_json, write_json
from reground.result import Result
from reground.studio.refusals import Refusal
from reground.studio.schemas import HistoryEntry, StoredRequest
from reground.studio.uploads import REFERENCE, Uploads

logger = logging.getLogger(__name__)


class History:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds prompts and photos
        self._folder, self.uploads = folder, Uploads(folder / "uploads")
        self._forget(self.uploads.stale())

    def add(
        self, entry: HistoryEntry, request: StoredRequest, results: Sequence[Result], commit: Callable[[], None]
    ) -> None:
        """`commit` is called once the images are written. If it raises, they are deleted again."""
        folder = self._folder / entry.id
        try:
            for number, result in enumerate(results):
                if not result.flagged:
                    result.save(folder / f"{number}.png")
            write_json(folder / "request.json", request.model_dump(mode="json"))
            commit()
            write_json(folder / "entry.json", entry.model_dump(mode="json"))
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def entries(self, before: str | None = None) -> Iterator[HistoryEntry]:
        """The newest first. One that cannot be read is named in the log, and left on the disk."""
        for path in sorted(self._folder.glob("*/entry.json"), reverse=True):
            try:
                if before is None or path.parent.name < before:
                    yield HistoryEntry(**read_json(path))
            except ValueError:
                logger.warning("%s is damaged or from a later release, and is not shown.", path)

    def entry(self, id: str) -> HistoryEntry:
        return HistoryEntry(**read_json(self.file(id, "entry.json")))

    def file(self, id: str, name: str) -> Path:
        path = self._folder / id / name
        if not re.fullmatch("[0-9a-f]{26}", id) or not path.is_file():
            raise Refusal("The history has no such entry.", status=404)
        return path

    def remove(self, id: str, keep: str = "") -> None:
        """Its uploads go too, but for those that another entry has or that `keep` names."""
        entry = self.file(id, "entry.json")
        uploads = _uploads_of(entry.with_name("request.json")) - set(REFERENCE.findall(keep))
        entry.unlink()
        shutil.rmtree(entry.parent)
        self._forget(uploads)

    def _forget(self, uploads: set[str]) -> None:
        if uploads:
            self.uploads.remove(uploads.difference(*map(_uploads_of, self._folder.glob("*/request.json"))))


def _uploads_of(request: Path) -> set[str]:
    return set(REFERENCE.findall(request.read_text(errors="replace"))) if request.exists() else set()
