"""Between what `Settings.methods` holds and method objects."""

from collections.abc import Mapping, Sequence
from typing import Any

from reground.errors import InputError
from reground.methods.a_star import AStar
from reground.methods.attend_and_excite import AttendAndExcite
from reground.methods.base import Editor, FunctionLoss, Loss, Method, Splitter
from reground.methods.boxdiff import BoxDiff
from reground.methods.dense_diffusion import DenseDiffusion
from reground.methods.layout_guidance import LayoutGuidance
from reground.methods.multidiffusion import MultiDiffusion
from reground.methods.refocus import Refocus
from reground.spec.settings import CUSTOM_METHOD, format_method, parse_method, python_name
from reground.spec.values import Value, quoted

METHODS: dict[str, type[Method]] = {
    "refocus": Refocus,
    "boxdiff": BoxDiff,
    "attend-and-excite": AttendAndExcite,
    "layout-guidance": LayoutGuidance,
    "a-star": AStar,
    "dense-diffusion": DenseDiffusion,
    "multidiffusion": MultiDiffusion,
}
_NAMES = {kind: name for name, kind in METHODS.items()}


def build_methods(entries: Sequence[Any], defaults: Mapping[str, Mapping[str, Any]]) -> tuple[Method, ...]:
    """Parameters that are not given come from `defaults`, by method name, and then from the paper."""
    methods = tuple(_build(entry, defaults) for entry in entries)
    splitters = [method for method in methods if isinstance(method, Splitter)]
    for method in methods:
        if splitters and method is not splitters[0] and isinstance(method, Splitter | Editor):
            raise InputError(
                f"{name_of(splitters[0])} cannot be combined with {name_of(method)}: it denoises each region "
                "with a prompt of its own, out of the other method's reach. Drop one of them.",
                "methods",
            )
    return methods


def name_of(method: Method) -> str:
    named = method.function if isinstance(method, FunctionLoss) else method
    return _NAMES.get(type(method)) or python_name(named)


def as_setting(method: Method) -> Any:
    """What builds the same method whatever a model's defaults are. For our own methods, that is text."""
    if type(method) in _NAMES:
        return format_method(name_of(method), method.given)
    return method.function if isinstance(method, FunctionLoss) else method


def _build(entry: Any, defaults: Mapping[str, Mapping[str, Any]]) -> Method:
    if isinstance(entry, type) and issubclass(entry, Method):
        entry = entry()
    if isinstance(entry, str) or type(entry) in _NAMES:
        name, given = parse_method(entry) if isinstance(entry, str) else (name_of(entry), entry.given)
        if name == CUSTOM_METHOD:
            raise InputError(
                f"The method {quoted(entry)} is Python code, which no file holds. Name another method.", "methods"
            )
        try:
            return METHODS[name](**{**defaults.get(name, {}), **given})
        except InputError as error:
            raise InputError(f"{name}: {error}", "methods") from None
    if isinstance(entry, Loss | Editor | Splitter):
        return entry
    if isinstance(entry, Value):
        raise InputError(f"{type(entry).__name__} is not a method. Subclass Loss or Editor, or give a loss function.")
    return FunctionLoss(function=entry)
