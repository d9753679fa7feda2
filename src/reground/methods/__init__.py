"""Layout methods, one file a paper, and what it takes to write another."""

from reground.backbones.maps import Maps
from reground.backbones.protocol import Step
from reground.methods.a_star import AStar
from reground.methods.attend_and_excite import AttendAndExcite
from reground.methods.base import Editor, Loss, Masker, Method, Updates
from reground.methods.bind import Bind
from reground.methods.boxdiff import BoxDiff
from reground.methods.dense_diffusion import DenseDiffusion
from reground.methods.layout import Area, Group, Layout
from reground.methods.layout_guidance import LayoutGuidance
from reground.methods.multidiffusion import MultiDiffusion
from reground.methods.plugins import load_plugins
from reground.methods.refocus import Refocus
from reground.methods.registry import register

__all__ = [
    "AStar",
    "Area",
    "AttendAndExcite",
    "Bind",
    "BoxDiff",
    "DenseDiffusion",
    "Editor",
    "Group",
    "Layout",
    "LayoutGuidance",
    "Loss",
    "Maps",
    "Masker",
    "Method",
    "MultiDiffusion",
    "Refocus",
    "Step",
    "Updates",
    "load_plugins",
    "register",
]
