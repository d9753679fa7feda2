"""Images that obey a prompt and labelled boxes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reground.errors import FlaggedError, InputError, ModelError, PlanningError, ReGroundError, SamplingError
from reground.spec.editing import edit
from reground.spec.scene import Region, Scene
from reground.spec.settings import Settings

if TYPE_CHECKING:
    from reground.evaluation.api import evaluate
    from reground.evaluation.comparison import compare
    from reground.formats.scenes import read_scenes
    from reground.formats.segments import read_segments
    from reground.pipeline import Pipeline
    from reground.planning.planner import Planner
    from reground.result import Result
    from reground.verification.detection import Detection, Detector
    from reground.verification.loading import load_detector
    from reground.verification.standalone import verify

__version__ = "0.3.1"
__all__ = [
    "Detection",
    "Detector",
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
    "edit",
    "evaluate",
    "load_detector",
    "read_scenes",
    "read_segments",
    "verify",
]

# Imported on first use, because PyTorch takes seconds.
_MODULES = {
    "Detection": "verification.detection",
    "Detector": "verification.detection",
    "Pipeline": "pipeline",
    "Planner": "planning.planner",
    "Result": "result",
    "compare": "evaluation.comparison",
    "evaluate": "evaluation.api",
    "read_scenes": "formats.scenes",
    "read_segments": "formats.segments",
    "load_detector": "verification.loading",
    "verify": "verification.standalone",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'reground' has no attribute {name!r}")
    return getattr(import_module(f"reground.{_MODULES[name]}"), name)
