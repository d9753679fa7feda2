"""A run's output folder: which run it belongs to, and the locks of the processes that write to it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from reground.errors import InputError
from reground.formats import legacy
from reground.formats.files import read_json, write_json
from reground.formats.scene_lines import SceneLines
from reground.runs.identity import describe
from reground.spec.settings import Settings
from reground.spec.source import ModelSource
from reground.spec.values import check_version, quoted

VERSION = 3
PROBE_SECONDS = 1  # another run may hold a lock for a moment, to see whether it is free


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

    def share[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.index :: self.count]


def check_folder(folder: Path, run: Mapping[str, Any], called: Path | None = None) -> dict[str, Any]:
    """Refuse a folder that is neither empty nor begun by `run`. Returns all that was recorded about its run.

    `run` holds whatever decides the folder's contents, as values that `describe` takes. None, False and empty values
    are the same as absent ones, so a new option with such a default matches older folders. A file of scenes may grow.
    Messages name the folder as `called`, if that is given.
    """
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a folder.")
    if not (earlier := recorded_run(folder)):
        if any(not path.name.startswith(".") for path in folder.glob("*")):
            raise InputError(f"{folder} has files that this command did not make. Choose another folder.")
        return {}
    described = describe(run)
    earlier = legacy.upgrade_run(earlier, folder, run, described)
    for key, value in described.items():
        before = earlier.get(key)
        if not (run[key].extends(before) if isinstance(run[key], SceneLines) else (before or None) == (value or None)):
            raise InputError(
                f"{called or folder} was made with other {key}{_first_change(before, value, run[key])}. "
                "Repeat the command that made it with the same files, or choose another folder."
            )
    return earlier


def claim_folder(folder: Path, run: Mapping[str, Any], **notes: Any) -> None:
    """Check the folder, and record that it belongs to `run`. `notes` are recorded too, and may change between runs."""
    with alone(folder):
        record = check_folder(folder, run) | describe(run) | notes | {"version": VERSION}
        if record != recorded_run(folder):
            write_json(folder / "run.json", record)


def resumed_settings(folder: Path, settings: Settings) -> Settings:
    """`settings` over the defaults under which the folder was begun, if a release has changed those since."""
    return legacy.run_settings(recorded_run(folder), settings)


def recorded_run(folder: Path) -> dict[str, Any]:
    path = folder / "run.json"
    return check_version(read_json(path), VERSION, str(folder)) if path.is_file() else {}


def _first_change(before: Any, now: Any, value: object) -> str:
    if isinstance(value, SceneLines):
        return f": {value.path} has changed, or a picture that it names"
    if not isinstance(before, dict) or not isinstance(now, dict):
        return ""
    key = next(key for key in now | before if before.get(key, ...) != now.get(key, ...))
    if isinstance(value, ModelSource) and key in (value.canonical().fingerprints or ()):
        return f" weights: {value.names[key]} is not the {key.partition('.')[0]} that it was begun with"
    return f": {key} was {quoted(before.get(key))}, and is now {quoted(now.get(key))}"


def alone(folder: Path) -> FileLock:
    """For the short steps that shards take in turn."""
    return _lock(folder, "folder", timeout=-1)


@contextmanager
def working(folder: Path, shard: Shard, called: Path | None = None) -> Iterator[None]:
    """Refuse while another run has the same shard, or any shard of another split. A killed run's lock is free."""
    with ExitStack() as held:
        try:
            held.enter_context(_lock(folder, f"{shard.index}-of-{shard.count}"))
            for path in (folder / ".locks").glob("*-of-*"):
                if not path.name.endswith(f"-of-{shard.count}"):
                    with _lock(folder, path.name):
                        pass
        except Timeout:
            raise InputError(
                f"Another run is doing the same work in {called or folder}. Wait for it, or stop it."
            ) from None
        yield


def _lock(folder: Path, name: str, timeout: float = PROBE_SECONDS) -> FileLock:
    (folder / ".locks").mkdir(parents=True, exist_ok=True)
    return FileLock(folder / ".locks" / name, timeout=timeout)
