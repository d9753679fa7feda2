"""Splitting by source picture, so that nothing made from a validation picture enters training."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from reground.formats.annotations.record import Split

DEFAULT_SHARE = 0.1
GOLDEN = (5**0.5 - 1) / 2


class Member(NamedTuple):
    group: Hashable  # the source picture's contents, or else the scene
    split: Split | None
    included: bool  # a scene without an image still holds its place, so that deleting one moves no other


class Splits:
    """A group's own split holds. Of the others, `share` go to validation."""

    def __init__(self, members: Iterable[Member], share: float | None, needs_val: bool) -> None:
        """With no `share`, the default is taken only if validation images are needed and there are none."""
        self._held: dict[Hashable, Split] = {}
        included: dict[Hashable, bool] = {}
        named = has_val = False
        for group, split, is_included in members:
            included[group] = included.get(group, False) or is_included
            named, has_val = named or split is not None, has_val or (split == "val" and is_included)
            if split and split != "train":
                self._held.setdefault(group, split)
        share = DEFAULT_SHARE * (needs_val and not has_val) if share is None else share
        # Multiples of the golden ratio spread evenly, and a group's number stays the same when more are added.
        numbers = {group: at * GOLDEN % 1 for at, group in enumerate(included, 1) if group not in self._held}
        usable = [group for group in numbers if included[group]]
        self._drawn = {group for group, number in numbers.items() if number < share}
        if share and len(usable) > 1 and self._drawn.isdisjoint(usable):
            self._drawn.add(min(usable, key=numbers.__getitem__))
        self._is_split = named or share > 0 or needs_val

    def of(self, group: Hashable, stated: Split | None = None) -> Split | None:
        """`stated` is a real picture's own split, which holds even if a copy of the picture is in another."""
        if group in self._drawn:
            return "val"
        return stated or self._held.get(group, "train") if self._is_split else None
