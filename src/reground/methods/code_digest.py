"""Telling one version of a user's method from another."""

import ast
import hashlib
import inspect
import marshal
from pathlib import Path
from typing import Any

from reground.methods.base import Method


def code_digest(code: Any) -> str:
    """Covers the whole file of a loss function, or of a class and its bases, without comments or layout."""
    if isinstance(code, type):
        bases = [base for base in code.__mro__ if base not in Method.__mro__ and not _is_built_in(base)]
        parts = [_source(base) for base in bases]
    elif inspect.isfunction(code):
        parts = [_source(code), repr(inspect.getclosurevars(code).nonlocals)]
    else:
        parts = [repr(code)]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:8]


def _is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("reground.")


def _source(code: Any) -> str:
    try:
        return ast.unparse(ast.parse(Path(inspect.getfile(code)).read_bytes()))
    except (OSError, TypeError):  # a notebook's code is in no file
        members = vars(code).values() if isinstance(code, type) else [code]
        bytecode = [marshal.dumps(member.__code__, 2) for member in members if inspect.isfunction(member)]
        return repr([bytecode, getattr(code, "model_fields", None)])
