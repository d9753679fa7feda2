"""A record of the files that an export wrote, so that one which the user has changed is never overwritten."""

import hashlib
import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from reground.formats.files import atomic_write, read_json, write_json
from reground.spec.fingerprints import sha256_of

NAME = "export.json"
REPORTS = ("summary.json", "rejected.jsonl", "sheet.png")
SPOOL_BYTES = 2**20
DIGITS = 16


class Manifest:
    def __init__(self, folder: Path, force: bool = False) -> None:
        self._folder, self._force = folder, force
        stored = read_json(folder / NAME) if (folder / NAME).exists() else {}
        self.notes: dict[str, Any] = stored.get("notes", {})  # what the next export needs to know of this one
        self.spared: list[str] = []  # files that would have been replaced or removed
        self._digests: dict[str, str] = stored.get("files", {})
        self._stale = set(self._digests)
        if not stored:  # 0.1.0 kept no record. Its labels count as the user's, and its reports as ours
            self._digests = {name: self._digest_of(name) for name in REPORTS if (folder / name).exists()}

    def was_deleted(self, name: str) -> bool:
        return name in self._digests and not (self._folder / name).exists()

    def is_protected(self, name: str) -> bool:
        """Whether the file is there, and is not as we wrote it."""
        return not self._force and (self._folder / name).exists() and self._digest_of(name) != self._digests.get(name)

    def keep(self, name: str) -> None:
        """Leave the file, and its record, as they are."""
        self._stale.discard(name)

    def scratch(self) -> IO[bytes]:
        return SpooledTemporaryFile(SPOOL_BYTES, prefix=".", dir=str(self._folder))

    def write(self, name: str, content: bytes | Iterable[bytes]) -> None:
        self.keep(name)
        with self.scratch() as draft:
            digest = hashlib.sha256()
            for block in [content] if isinstance(content, bytes) else content:
                draft.write(block)
                digest.update(block)
            new, path = digest.hexdigest()[:DIGITS], self._folder / name
            if new == self._digests.get(name) and path.exists() and not self._force:
                return
            if not path.exists() or self._digest_of(name) != new:
                if self.is_protected(name):
                    return self.spared.append(name)
                with atomic_write(path, overwrite=True) as file:
                    draft.seek(0)
                    shutil.copyfileobj(draft, file)
        self._digests[name] = new

    def remove_stale(self) -> None:
        """Remove what only earlier exports wrote. A picture needs `force`, since it may be the last copy."""
        for name in sorted(self._stale):
            path = self._folder / name
            if not path.resolve().is_relative_to(self._folder.resolve()):
                continue
            if self.is_protected(name) or (name.startswith("images/") and path.exists() and not self._force):
                self.spared.append(name)
            else:
                path.unlink(missing_ok=True)
                del self._digests[name]

    def save(self) -> None:
        write_json(self._folder / NAME, {"notes": self.notes, "files": self._digests})

    def _digest_of(self, name: str) -> str:
        return sha256_of(self._folder / name)[:DIGITS]
