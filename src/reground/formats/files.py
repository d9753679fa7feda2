"""Reading JSON with clear errors, and writing files whole or not at all."""

import io
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from reground.errors import InputError, blaming
from reground.spec.values import quoted

MOST_BYTES = 256 * 2**20


@contextmanager
def explaining_faults(path: Path) -> Iterator[None]:
    """Report a file that cannot be opened or decoded as an `InputError`."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_bytes(path: Path, most: int | None = None) -> bytes:
    with explaining_faults(path):
        if path.stat().st_size > (most := most or MOST_BYTES):
            raise InputError(f"{path} is over the limit of {most // 2**20} MB. Split it.")
        return path.read_bytes()


def read_text(path: Path) -> str:
    with explaining_faults(path):
        return io.TextIOWrapper(io.BytesIO(read_bytes(path)), "utf-8-sig").read()


def read_json(path: Path, most_bytes: int | None = None) -> dict[str, Any]:
    data = read_bytes(path, most_bytes)
    with blaming(path):
        return parse_json(data)


def read_records(path: Path) -> list[Any]:
    data = read_bytes(path)
    with blaming(path):
        if not isinstance(value := parse_any_json(data), list):
            raise InputError(f"Expected a JSON list, [...], but found {quoted(value)}.")
    return value


def parse_json(data: str | bytes) -> dict[str, Any]:
    if not isinstance(value := parse_any_json(data), dict):
        raise InputError(f"Expected one JSON object, {{...}}, but found {quoted(value)}.")
    return value


def parse_any_json(data: str | bytes) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_without_repeats)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in error.doc.strip() else ""
        raise InputError(f"The JSON is broken at {line}column {error.colno}: {error.msg}. Mend it there.") from None
    except UnicodeDecodeError:
        raise InputError("This is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError):
        raise InputError("The JSON has a number that is too long or is nested too deeply.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = {}
    for key, value in pairs:
        if key in fields:
            raise InputError(f"The key {quoted(key)} appears twice in one object. Keep one.")
        fields[key] = value
    return fields


def check_suffix(path: Path, suffix: str) -> None:
    """Readers go by a file's suffix."""
    if path.suffix.lower() != suffix:
        raise InputError(f"{path} could not be read back by that name. Use {path.stem}{suffix}.")


def check_writable(path: Path, *, overwrite: bool) -> None:
    """Refuse a path that could not be written, before any time is spent on its contents."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or have it replaced.", "overwrite")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: {folder} is not a writable folder. Choose another place.")


@contextmanager
def atomic_write(path: Path, *, overwrite: bool) -> Iterator[BinaryIO]:
    """Open a file that appears at `path` only when the block ends without an error."""
    check_writable(path, overwrite=overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes, *, overwrite: bool) -> None:
    with atomic_write(path, overwrite=overwrite) as file:
        file.write(data)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(value).encode(), overwrite=True)
