"""What a data set is to be."""

from dataclasses import dataclass

from reground.formats.scene_lines import SceneLines
from reground.spec.settings import Settings


@dataclass(frozen=True)
class DatasetPlan:
    lines: SceneLines
    settings: Settings  # its `classes` are the categories, in order
