"""Short hashes that identify files and model folders by their contents."""

import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

DIGITS = 16
WHOLE_BYTES = 64 * 2**20  # a larger file is sampled
BLOCK_BYTES, BLOCKS = 4096, 2048

# What a model is loaded from. Notes, images and scenes may come and go beside it.
_MODEL_FILE = re.compile(
    r"[^.].*\.(safetensors|bin)|(\w*config|model_index|reground|tokenizer|vocab)\.json|merges\.txt", re.IGNORECASE
)


def fingerprint(path: Path) -> str:
    """Of a file, or of the weights and configs in a folder and its subfolders. It is the same wherever they lie."""
    if not path.is_dir():
        return _of_file(path)
    files = {file.relative_to(path).as_posix(): file for file in (*path.glob("*"), *path.glob("[!.]*/*"))}
    parts = {
        name: _of_file(file) for name, file in files.items() if _MODEL_FILE.fullmatch(file.name) and file.is_file()
    }
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:DIGITS]


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _of_file(path: Path) -> str:
    if (size := path.stat().st_size) <= WHOLE_BYTES:
        return sha256_of(path)[:DIGITS]
    with path.open("rb") as file:
        # Training changes nearly every value of a tensor that it touches, so a block from each is enough.
        digest, spread = hashlib.sha256(str(size).encode()), range(0, size, size // BLOCKS)
        for offset in sorted({*spread, size - BLOCK_BYTES, *_tensor_starts(file)}):
            file.seek(offset)
            digest.update(file.read(BLOCK_BYTES))
    return digest.hexdigest()[:DIGITS]


def _tensor_starts(file: BinaryIO) -> list[int]:
    """From the header of a safetensors file. Any other file has none."""
    length = int.from_bytes(file.read(8), "little")
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        header = json.loads(file.read(length if length < WHOLE_BYTES else 0))
        return [8 + length + abs(entry["data_offsets"][0]) for name, entry in header.items() if name != "__metadata__"]
    return []
