"""A researcher's own loss, as the text of a plugin file."""

from pathlib import Path

import pytest

from reground.methods import plugins, registry

INSIDE = """
from reground.methods import Loss
from reground.methods.registry import register


@register("inside")
class Inside(Loss):
    weight: float = 10.0
    levels: tuple[int, ...] = ()

    def loss(self, maps, layout):
        tokens = maps.tokens(sharpness=10)
        attention = [(tokens[list(group.tokens)].mean(0), group) for group in layout.groups]
        return self.weight * sum((a * ~group.cells(a.shape)).sum() / a.sum() for a, group in attention)
"""


@pytest.fixture
def plugin(tmp_path):
    """The path of that file. Whatever the test registers is forgotten afterwards."""
    tables = [registry.METHODS, registry._REGISTRATIONS, plugins._LOADED]
    before = [dict(table) for table in tables]
    for table in tables[:2]:
        for name in table.keys() - registry.BUILT_IN.keys():
            del table[name]
    (path := Path(tmp_path, "inside.py")).write_text(INSIDE)
    yield path
    for table, content in zip(tables, before, strict=True):
        table.clear()
        table.update(content)
    registry._load_entry_points.cache_clear()
