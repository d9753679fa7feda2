"""Methods by name: registering them, and building them from what `Settings.methods` holds."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any, NamedTuple

from reground.errors import InputError
from reground.methods.a_star import AStar
from reground.methods.attend_and_excite import AttendAndExcite
from reground.methods.base import Editor, FunctionLoss, Loss, Masker, Method, Splitter
from reground.methods.bind import Bind
from reground.methods.boxdiff import BoxDiff
from reground.methods.code_digest import code_digest
from reground.methods.dense_diffusion import DenseDiffusion
from reground.methods.layout_guidance import LayoutGuidance
from reground.methods.multidiffusion import MultiDiffusion
from reground.methods.refocus import Refocus
from reground.methods.regional import Regional
from reground.spec.settings import CUSTOM_METHOD, format_method, parse_method, python_name
from reground.spec.values import Value, quoted

ENTRY_POINTS = "reground.methods"
BUILT_IN: dict[str, type[Method]] = {
    "bind": Bind,
    "regional": Regional,
    "refocus": Refocus,
    "boxdiff": BoxDiff,
    "attend-and-excite": AttendAndExcite,
    "layout-guidance": LayoutGuidance,
    "a-star": AStar,
    "dense-diffusion": DenseDiffusion,
    "multidiffusion": MultiDiffusion,
}


class _Registration(NamedTuple):
    code: Any  # a method's class, or a loss function
    digest: str  # of the source as it was loaded


METHODS: dict[str, type[Method]] = {}
_REGISTRATIONS: dict[str, _Registration] = {}


def register[Code: Callable[..., Any]](name: str) -> Callable[[Code], Code]:
    """A decorator that names a method's class, or a loss function. It then works wherever a built-in method does."""
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]*", name) or name in ("none", CUSTOM_METHOD):
        raise InputError(
            f'{quoted(name)} cannot name a method. Write @register("NAME") with a lower-case letter and then letters, '
            f"digits, - or _. The names none and {CUSTOM_METHOD} are reserved."
        )

    def decorate(code: Code) -> Code:
        # The same definition may run again, as a notebook's cell does.
        if name in METHODS and (owner := _origin(_REGISTRATIONS[name].code)) != _origin(code):
            raise InputError(f"The method name {quoted(name)} is taken by {owner}. Choose another name.")
        METHODS[name] = _as_class(code)
        _REGISTRATIONS[name] = _Registration(code, "" if name in BUILT_IN else code_digest(code))
        return code

    return decorate


def known_methods() -> Mapping[str, type[Method]]:
    """The built-in methods, those registered so far, and those of installed packages."""
    _load_entry_points()
    return METHODS


def build_methods(entries: Sequence[Any], defaults: Mapping[str, Mapping[str, Any]]) -> tuple[Method, ...]:
    """Parameters that are not given come from `defaults`, by method name, and then from the paper."""
    known_methods()  # whatever is asked for, so that no input decides which code is loaded
    methods = tuple(_build(entry, defaults) for entry in entries)
    splitters = [method for method in methods if isinstance(method, Splitter)]
    for method in methods:
        if splitters and method is not splitters[0] and isinstance(method, Splitter | Editor | Masker):
            raise InputError(
                f"{name_of(splitters[0])} cannot be combined with {name_of(method)}: it denoises each region "
                "with a prompt of its own, out of the other method's reach. Drop one of them.",
                "methods",
            )
    return methods


def name_of(method: Method) -> str:
    code = method.function if isinstance(method, FunctionLoss) else method
    return _registered_name(type(method)) or python_name(code)


def as_setting(method: Method) -> Any:
    """What builds the same method whatever a model's defaults are. For a registered method, that is text."""
    if name := _registered_name(type(method)):
        values = method.model_dump(mode="json", include=set(method.given))
        return format_method(
            name, {key: json.dumps(v) if isinstance(v, list | dict) else v for key, v in values.items()}
        )
    return method.function if isinstance(method, FunctionLoss) else method


def source_digests(entries: Sequence[Any]) -> dict[str, str]:
    """A digest of the source of each method that is not built in, by name. A run's identity includes these."""
    digests = {}
    for method in build_methods(entries, {}):
        name, code = name_of(method), method.function if isinstance(method, FunctionLoss) else type(method)
        digests[name] = _REGISTRATIONS[name].digest if _registered_name(code) else code_digest(code)
    return {name: digest for name, digest in digests.items() if digest}


def method_class(name: str) -> type[Method]:
    if failure := _load_entry_points().get(name):
        raise InputError(f"The installed method {quoted(name)} cannot be used: {failure}", "methods")
    if name not in METHODS:
        raise InputError(
            f"Unknown method {quoted(name)}. The methods are: {', '.join(METHODS)}. For another, load its plugin.",
            "methods",
        )
    return METHODS[name]


def _build(entry: Any, defaults: Mapping[str, Mapping[str, Any]]) -> Method:
    if isinstance(entry, str):
        name, texts = parse_method(entry)
        if name == CUSTOM_METHOD:
            raise InputError(
                f"The method {quoted(entry)} is Python code, which no file holds. Name another method.", "methods"
            )
        kind = method_class(name)
        given = {key: _parameter(kind, key, text) for key, text in texts.items()}
    elif name := _registered_name(entry) or _registered_name(type(entry)):
        kind, given = METHODS[name], entry.given if isinstance(entry, Method) else {}
    elif isinstance(entry, Method) and hasattr(entry, "hook"):
        return entry
    elif isinstance(entry, type | Value):
        return _as_class(entry if isinstance(entry, type) else type(entry))()
    else:
        return FunctionLoss(function=entry)
    try:
        return kind(**{**defaults.get(name, {}), **given})
    except InputError as error:
        raise InputError(f"{name}: {error}", "methods") from None


def _parameter(kind: type[Method], key: str, text: str) -> Any:
    """A list or a dictionary is written as JSON. pydantic converts everything else from text."""
    if key in kind.model_fields and kind.model_fields[key].annotation not in (str, str | None):
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(text), list | dict):
                return value
    return text


def _as_class(code: Any) -> type[Method]:
    if isinstance(code, type) and issubclass(code, Method) and hasattr(code, "hook"):
        return code
    if isinstance(code, type) or not callable(code):
        raise InputError(f"{python_name(code)} is not a method. Subclass Loss or Editor, or give a loss function.")

    class NamedLoss(Loss):
        __doc__, reads = code.__doc__, FunctionLoss.reads

        def loss(self, maps: Any, layout: Any) -> Any:
            return code(maps, layout)

    return NamedLoss


def _registered_name(code: object) -> str:
    return next((name for name, kind in METHODS.items() if code is kind or code is _REGISTRATIONS[name].code), "")


def _origin(code: Any) -> str:
    return f"{python_name(code)} of {getattr(code, '__module__', None)}"


@cache
def _load_entry_points() -> dict[str, str]:
    """Why each broken one failed, by name. It is told when that method is asked for, and stops nothing else."""
    failures = {}
    for point in entry_points(group=ENTRY_POINTS):
        try:
            if not isinstance(code := point.load(), ModuleType):
                register(point.name)(code)
        except Exception as error:
            failures[point.name] = (
                f"{point.value} raised {type(error).__name__}: {error} Mend or uninstall its package."
            )
    return failures


for _name, _kind in BUILT_IN.items():
    register(_name)(_kind)
