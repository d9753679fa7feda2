"""A `.jsonl` file of scenes that is too long to hold, read a stretch at a time."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Self, TextIO

from reground.errors import InputError
from reground.formats.files import atomic_write, explaining_faults
from reground.formats.paths import found_from, named_files
from reground.formats.scenes import parse_scene, scene_fields, scene_json
from reground.spec.fingerprints import fingerprint
from reground.spec.prompts import escape
from reground.spec.rasters import split_colour
from reground.spec.scene import SCENE_VERSION, Scene, tidy_text

DIGEST_BYTES = 8
MOST_LISTED = 10


@dataclass(frozen=True)
class SceneLines:
    path: Path
    count: int
    # A running digest after each scene, in which a picture's contents stand for its path
    digests: bytes = field(repr=False)
    text_digests: bytes = field(repr=False)  # the same for the lines' text alone, as release 0.1.0 recorded it
    phrases: frozenset[str]
    starts: dict[int, tuple[int, int]]  # for the first scene of each stretch: its offset, and the lines before it
    stamp: tuple[int, int]  # the file's size and time of change

    @classmethod
    def index(cls, path: Path, stretch: int) -> Self:
        if path.suffix.lower() != ".jsonl":
            raise InputError(
                f"{path} is not a .jsonl file of scenes. Make one with reground convert or reground sample."
            )
        digest, text_digest, digests, text_digests = hashlib.sha256(), hashlib.sha256(), bytearray(), bytearray()
        contents, missing = cache(fingerprint), dict[Path, int]()
        phrases, starts, count = set[str](), {0: (0, 0)}, 0
        with explaining_faults(path), path.open(encoding="utf-8-sig") as file:
            for count, (number, line) in enumerate(_lines(file, 0), 1):
                try:
                    fields = scene_fields(line)
                    written = (region.get("phrase", "").strip() for region in fields.get("regions", ()))
                    phrases.update(map(escape, written) if fields["version"] < SCENE_VERSION else written)
                    for holder, key in named_files(fields):
                        name, colour = split_colour(holder[key])
                        if (picture := found_from(path.parent, name)).is_file():
                            holder[key] = contents(picture), colour
                        else:
                            missing.setdefault(picture, number)
                    digest.update(json.dumps(fields, sort_keys=True).encode())
                except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
                    parse_scene(line, f"{path}, line {number}", path.parent)  # says what is wrong
                text_digest.update(line.encode())
                digests += digest.digest()[:DIGEST_BYTES]
                text_digests += text_digest.digest()[:DIGEST_BYTES]
                if count % stretch == 0:
                    starts[count] = (file.tell(), number)
        if not count:
            raise InputError(f"{path} is empty. Write a scene on each line.")
        if missing:
            listed = ", ".join(f"{picture} (line {number})" for picture, number in islice(missing.items(), MOST_LISTED))
            raise InputError(
                f"{path} names pictures that are missing, {len(missing)} in all: {listed}. "
                "Put them there, or mend the paths, which start from that file's folder."
            )
        tidy = frozenset(map(tidy_text, phrases)) - {""}
        return cls(path, count, bytes(digests), bytes(text_digests), tidy, starts, _stamp(path))

    @property
    def digest(self) -> str:
        return self.digests[-DIGEST_BYTES:].hex()

    def extends(self, digest: str | None) -> bool:
        """Whether the file is, or begins with, the scenes that had this digest."""
        return digest is not None and bytes.fromhex(digest) in self.digests

    def read(self, indices: range) -> Iterator[tuple[int, str, Scene]]:
        """One stretch, each scene with its index and the place that messages should name."""
        with explaining_faults(self.path), self.path.open(encoding="utf-8-sig") as file:
            if _stamp(self.path) != self.stamp:
                raise InputError(f"{self.path} was changed during the run. Put it back, and run again.")
            offset, before = self.starts[indices.start]
            file.seek(offset)
            for index, (number, line) in zip(indices, _lines(file, before), strict=False):
                yield index, (place := f"{self.path}, line {number}"), parse_scene(line, place, self.path.parent)


def write_scene_lines(path: Path, scenes: Iterable[Scene], *, overwrite: bool) -> None:
    with atomic_write(path, overwrite=overwrite) as file:
        for scene in scenes:
            file.write(json.dumps(scene_json(scene, path.parent), ensure_ascii=False).encode() + b"\n")


def _stamp(path: Path) -> tuple[int, int]:
    return path.stat().st_size, int(path.stat().st_mtime)


def _lines(file: TextIO, before: int) -> Iterator[tuple[int, str]]:
    numbered = enumerate(iter(file.readline, ""), before + 1)
    return ((number, line.strip()) for number, line in numbered if line.strip())
