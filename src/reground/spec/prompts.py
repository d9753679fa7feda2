"""The prompt syntax of AUTOMATIC1111 and ComfyUI: weights in brackets, BREAK, `embedding:` and escapes."""

import math
import re
from itertools import groupby
from typing import Literal, NamedTuple

from reground.errors import InputError

EMPHASIS = 1.1  # of (round) brackets without a number; [square] ones divide by it
MOST_NESTING = 32
MOST_WEIGHT = 100

_ESCAPABLE = r"[\\()\[\]]|\bBREAK\b|\bembedding:"
_WEIGHT = r"\s*([-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))\s*\)"
_SYNTAX = re.compile(rf"\\(?:{_ESCAPABLE})|:{_WEIGHT}|[()\[\]]|\bBREAK\b|\bembedding:(?!{_WEIGHT})(?=[\w<])")
_NAME = re.compile(r"[^\s,:()\[\]]+")
_EDITING = re.compile(r"\[[^\[\]|]*(?:\|[^\[\]]*|:\s*[0-9.]+\s*)\]")


class Run(NamedTuple):
    """Words of one weight, without their syntax."""

    text: str
    offsets: tuple[int, ...]  # of each character, in the prompt as it was written
    weight: float = 1.0

    def span(self, start: int, end: int) -> tuple[int, int]:
        """Where `text[start:end]` is in the prompt as it was written."""
        return (self.offsets[start], self.offsets[end - 1] + 1) if start < end else (0, 0)


class _Mark(NamedTuple):
    start: int
    end: int
    kind: Literal["open", "close", "escape", "break", "embedding"]
    factor: float = 1.0


def parse(text: str, name: str = "The text", field: str | None = None) -> list[list[Run]]:
    """The runs of each part between BREAKs. `name` begins the message for text past the limits."""
    if not _SYNTAX.search(text):
        return [[Run(text, tuple(range(len(text))))] if text else []]
    marks, characters = {mark.start: mark for mark in _marks(text)}, _characters(text)
    parts: list[list[tuple[int, float]]] = [[]]
    factors: list[float] = []
    for offset, character in enumerate(characters):
        match marks.get(offset):
            case _Mark(kind="open", factor=factor):
                factors.append(factor)
                _check_brackets(factors, name, field)
            case _Mark(kind="close", factor=factor):
                factors.remove(factor)
            case _Mark(kind="break"):
                parts.append([])
        if character:
            parts[-1].append((offset, math.prod(factors)))
    return [
        [_run(characters, [offset for offset, _ in run], weight) for weight, run in groupby(part, lambda pair: pair[1])]
        for part in parts
    ]


def unweighted(text: str) -> Run:
    """The whole text as one run, for a model that cannot weight words."""
    characters = _characters(text)
    return _run(characters, [offset for offset, character in enumerate(characters) if character])


def plain(text: str) -> str:
    """The words alone."""
    return " ".join("".join(_characters(text)).split())


def blank(text: str) -> str:
    """With spaces in place of the syntax, so that every word keeps its offset."""
    return "".join(character or " " for character in _characters(text)) if _SYNTAX.search(text) else text


def escape(text: str) -> str:
    """A prompt that reads as `text`, character for character."""
    return re.sub(_ESCAPABLE, lambda found: "\\" + found[0], text)


def has_syntax(text: str) -> bool:
    """Whether `plain` loses anything: a weight, a BREAK or an `embedding:`. Escapes do not count."""
    return any(mark.kind != "escape" for mark in _marks(text))


def named_embeddings(text: str) -> list[str]:
    """Each NAME that is written as embedding:NAME."""
    names = (_NAME.match(text, mark.end) for mark in _marks(text) if mark.kind == "embedding")
    return [name[0] for name in names if name]


def prompt_editing(text: str) -> str | None:
    """The first of AUTOMATIC1111's [from:to:when] or [this|that], which we read only as words in square brackets."""
    opens = (mark.start for mark in _marks(text) if mark.kind == "open")
    return next((found[0] for start in opens if (found := _EDITING.match(text, start))), None)


def _marks(text: str) -> list[_Mark]:
    """The syntax, in order. A bracket without its partner is text."""
    marks: list[_Mark] = []
    unclosed: dict[str, list[int]] = {"(": [], "[": []}
    for found in _SYNTAX.finditer(text):
        written, start = found[0], found.start()
        if written[0] == "\\":
            marks.append(_Mark(start, start + 1, "escape"))
        elif written in unclosed:
            unclosed[written].append(start)
        elif written[-1] not in ")]":
            marks.append(_Mark(*found.span(), "break" if written == "BREAK" else "embedding"))
        elif starts := unclosed["[" if written == "]" else "("]:
            factor = float(found[1]) if found[1] else 1 / EMPHASIS if written == "]" else EMPHASIS
            opening = starts.pop()
            marks += [_Mark(opening, opening + 1, "open", factor), _Mark(*found.span(), "close", factor)]
    return sorted(marks)


def _characters(text: str) -> list[str]:
    """What is read at each offset: nothing for syntax, or a space where that alone parts two words."""
    characters, previous, end = list(text), "", 0
    for mark in _marks(text):
        previous, end = text[end : mark.start][-1:] or previous, mark.end
        characters[mark.start : end] = [""] * (end - mark.start)
        if previous.isalnum() and text[end : end + 1].isalnum():
            characters[mark.start] = previous = " "
    return characters


def _run(characters: list[str], offsets: list[int], weight: float = 1.0) -> Run:
    return Run("".join(characters[offset] for offset in offsets), tuple(offsets), weight)


def _check_brackets(factors: list[float], name: str, field: str | None) -> None:
    if len(factors) > MOST_NESTING:
        fault = f"has brackets nested more than {MOST_NESTING} deep. Write one weight, as in (word:1.5)"
    elif abs(weight := math.prod(factors)) > MOST_WEIGHT:
        fault = f"has a weight of {weight:g}, and the most is {MOST_WEIGHT}. Lower it"
    else:
        return
    raise InputError(rf"{name} {fault}, or write \( and \) for brackets that are text.", field)
