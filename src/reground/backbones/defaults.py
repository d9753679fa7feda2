"""What a checkpoint says about itself in an optional `reground.json`."""

import re
from pathlib import Path
from typing import Any

from pydantic import Field

from reground.errors import InputError
from reground.formats.files import read_json
from reground.spec.rasters import RGB
from reground.spec.settings import Settings
from reground.spec.source import DTypeName
from reground.spec.values import Value, quoted
from reground.weights.tensors import reading


class ModelDefaults(Value):
    settings: Settings = Field(default_factory=Settings)
    methods: dict[str, dict[str, Any]] = Field(default_factory=dict, description="parameters, by method name")
    detector: str | None = None
    dtype: DTypeName | None = None
    vocabulary: tuple[str, ...] | None = Field(default=None, description="the only words that the model knows")
    backgrounds: dict[str, RGB] = Field(default_factory=dict, description="the only ones that it can draw, all plain")
    trained_sides: tuple[int, int] | None = Field(default=None, description="the shortest and longest side in training")

    def check_words(self, text: str, name: str, field: str | None = None) -> None:
        if self.vocabulary is not None:
            for word in re.findall(r"\w+|\S", text.lower()):
                if word not in self.vocabulary:
                    raise InputError(
                        f"{name} has the word {quoted(word)}, which this model does not know. "
                        f"Its vocabulary is: {' '.join(self.vocabulary)}",
                        field,
                    )


def read_defaults(folder: Path) -> ModelDefaults:
    with reading(path := folder / "reground.json"):
        return ModelDefaults(**read_json(path)) if path.exists() else ModelDefaults()
