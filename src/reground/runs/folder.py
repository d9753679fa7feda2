"""A run's output folder: which run it belongs to, and the locks of the processes that write to it."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from filelock import FileLock, Timeout

from reground.errors import InputError
from reground.formats.files import read_json, write_json
from reground.spec.values import check_version, quoted

VERSION = 1
PROBE_SECONDS = 1  # another run may hold a lock for a moment, to see whether it is free

Item = TypeVar("Item")


@dataclass(frozen=True)
class Shard:
    index: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> Self:
        match = re.fullmatch(r"(\d+)/(\d+)", text or "0/1")
        if not match or int(match[1]) >= int(match[2]):
            raise InputError(f"The shard is {quoted(text)}. Write I/N with I from 0 to N - 1, such as 0/4.")
        return cls(int(match[1]), int(match[2]))

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.index :: self.count]


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def check_folder(folder: Path, run: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse a folder that is neither empty nor begun by `run`. Returns all that was recorded about its run."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder.")
    visible = any(not path.name.startswith(".") for path in folder.glob("*"))
    if not (folder / "run.json").exists():
        if visible:
            raise InputError(f"{folder} has files that this command did not make. Choose another folder.")
        return {}
    earlier = check_version(read_json(folder / "run.json"), VERSION, str(folder))
    for key, value in json.loads(json.dumps(run)).items():
        if (before := earlier.get(key)) != value:
            raise InputError(
                f"{folder} was made with other {key}{_first_change(before, value)}. "
                "Repeat the command that made it, or choose another folder."
            )
    return earlier


def _first_change(before: Any, now: Any) -> str:
    if not isinstance(before, dict) or not isinstance(now, dict):
        return ""
    key = next(key for key in before | now if before.get(key, ...) != now.get(key, ...))
    return f": {key} was {quoted(before.get(key))}, and is now {quoted(now.get(key))}"


def claim_folder(folder: Path, run: Mapping[str, Any]) -> None:
    with alone(folder):
        if not check_folder(folder, run):
            write_json(folder / "run.json", {"version": VERSION, **run})


def alone(folder: Path) -> FileLock:
    """For the short steps that shards take in turn."""
    return _lock(folder, "folder", timeout=-1)


@contextmanager
def working(folder: Path, shard: Shard) -> Iterator[None]:
    """Refuse while another run has the same shard, or any shard of another split. A killed run's lock is free."""
    with ExitStack() as held:
        try:
            held.enter_context(_lock(folder, f"{shard.index}-of-{shard.count}"))
            for path in (folder / ".locks").glob("*-of-*"):
                if not path.name.endswith(f"-of-{shard.count}"):
                    with _lock(folder, path.name):
                        pass
        except Timeout:
            raise InputError(f"Another run is doing the same work in {folder}. Wait for it, or stop it.") from None
        yield


def _lock(folder: Path, name: str, timeout: float = PROBE_SECONDS) -> FileLock:
    (folder / ".locks").mkdir(parents=True, exist_ok=True)
    return FileLock(folder / ".locks" / name, timeout=timeout)
