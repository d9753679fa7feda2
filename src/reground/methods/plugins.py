"""Python files that register methods. Only a caller names one: no scene, image or request does."""

import os
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from reground.errors import InputError, ReGroundError
from reground.formats.files import read_bytes
from reground.methods.registry import known_methods

_LOADED: dict[Path, None] = {}  # an ordered set


def load_plugins(files: Iterable[str | os.PathLike[str]]) -> None:
    """Run each file. Running one again replaces its methods."""
    for path in map(Path, files):
        before = dict(known_methods())
        _run(path)
        if known_methods() == before:
            raise InputError(f'{path} registers no method. Put @register("NAME") above its class.', "plugin")
        _LOADED[path.resolve()] = None


def plugin_files() -> list[Path]:
    """For another process to load."""
    return list(_LOADED)


def _run(path: Path) -> None:
    """Not an import, whose bytecode cache can miss an edit, and which would shadow a package of the same name."""
    source, file = read_bytes(path), str(path.resolve())
    module = sys.modules[file] = ModuleType(file)
    module.__file__ = file
    try:
        exec(compile(source, file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        place = f"{path}, line {lines[-1]}" if lines else path
        reason = error if isinstance(error, ReGroundError) else f"{type(error).__name__}: {error}. Mend the file."
        raise InputError(f"Cannot load {place}: {reason}", "plugin") from None
