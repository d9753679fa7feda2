"""The scenes, settings and classes of a data set: all that a worker needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from reground.errors import InputError
from reground.formats.scene_lines import SceneLines
from reground.spec import phrases
from reground.spec.prompts import plain
from reground.spec.settings import MOST_CLASSES, Settings
from reground.spec.values import quoted

ATTEMPTS = 3


@dataclass(frozen=True)
class DatasetSpec:
    lines: SceneLines
    settings: Settings  # its `classes` are the categories, in order
    named_classes: tuple[str, ...]  # those that the user listed
    has_all_classes: bool  # False if they are only the scenes' phrases, and a source picture may show others

    @classmethod
    def of(cls, lines: SceneLines, settings: Settings, real_classes: Sequence[str] = ()) -> Self:
        """Verification is on by default. The classes are a real set's, then those named or in the scenes."""
        if not settings.classes and len(lines.phrases) > MOST_CLASSES:
            raise InputError(f"The scenes have over {MOST_CLASSES} different phrases. Name the classes.", "classes")
        verify = settings.given.get("verify", True)
        if not verify and settings.attempts > 1:
            raise InputError("More attempts need verification, which is off. Make one attempt.", "attempts")
        names = settings.classes or [group[0] for group in phrases.spellings(map(plain, lines.phrases))]
        unlisted = [name for name in names if name not in real_classes]  # spares a large set most comparisons
        new = [name for name in unlisted if not any(phrases.same_thing(name, real) for real in real_classes)]
        complete = settings.over(Settings(seed=0, verify=verify, attempts=ATTEMPTS if verify else 1))
        named = tuple(settings.classes)
        return cls(lines, complete.replace(classes=[*real_classes, *new]), named, bool(named or real_classes))

    def class_of(self, phrase: str) -> str:
        """The class of that name, or else the most exact one that the plain phrase is a kind of."""
        if not (name := _class_of(phrase, tuple(self.settings.classes))):
            raise InputError(
                f"{quoted(phrase)} is of none of the classes, so it would have no label. Add it to them.", "classes"
            )
        return name


@lru_cache(4096)
def _class_of(phrase: str, classes: tuple[str, ...]) -> str | None:
    return phrase if phrase in classes else phrases.class_of(phrase, classes)
