"""Images that obey a prompt and labelled boxes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reground.errors import FlaggedError, InputError, ModelError, PlanningError, ReGroundError, SamplingError
from reground.spec.scene import Region, Scene
from reground.spec.settings import Settings

if TYPE_CHECKING:
    from reground.evaluation.comparison import compare
    from reground.formats.scenes import read_scenes
    from reground.formats.segments import read_segments
    from reground.pipeline import Pipeline
    from reground.planning.planner import Planner
    from reground.result import Result

__version__ = "0.1.0"
__all__ = [
    "FlaggedError",
    "InputError",
    "ModelError",
    "Pipeline",
    "Planner",
    "PlanningError",
    "ReGroundError",
    "Region",
    "Result",
    "SamplingError",
    "Scene",
    "Settings",
    "compare",
    "read_scenes",
    "read_segments",
]

# Imported on first use, because PyTorch takes seconds.
_MODULES = {
    "Pipeline": "pipeline",
    "Planner": "planning.planner",
    "Result": "result",
    "compare": "evaluation.comparison",
    "read_scenes": "formats.scenes",
    "read_segments": "formats.segments",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'reground' has no attribute {name!r}")
    return getattr(import_module(f"reground.{_MODULES[name]}"), name)
