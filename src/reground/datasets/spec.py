"""The scenes and settings of a data set: all that a worker needs."""

from dataclasses import dataclass

from reground.formats.scene_lines import SceneLines
from reground.spec.settings import Settings


@dataclass(frozen=True)
class DatasetSpec:
    lines: SceneLines
    settings: Settings  # its `classes` are the categories, in order
