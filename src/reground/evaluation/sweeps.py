"""Sweeps: a variant for each combination of the values of some settings and method parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

from reground.errors import InputError
from reground.spec.settings import Settings, format_method, parse_method
from reground.spec.values import quoted

MOST_VARIANTS = 32

Axes = Mapping[str, Sequence[Any]]  # the values of a setting, of METHOD.PARAMETER, or of any method's PARAMETER


def sweep(variants: Sequence[Settings], axes: Axes) -> list[tuple[int, Settings]]:
    """Each new variant, with the index of the one that it came from. One without a swept parameter stays as it is."""
    swept = list(enumerate(variants))
    for field in sorted(axes, key=lambda field: field not in Settings.model_fields):  # methods, then their parameters
        if isinstance(values := axes[field], str) or not hasattr(values, "__len__") or not len(values):
            raise InputError(f"The sweep of {field} is {quoted(values)}. Give a list of values.", "sweep")
        before, swept = swept if field in Settings.model_fields else _with_method(swept, field), []
        for origin, settings in before:
            for value in values:
                changed = _with_value(settings, field, value)
                if all((origin, changed.given) != (at, other.given) for at, other in swept):
                    swept.append((origin, changed))
                _check_count(len(swept))
    _check_count(len(swept))
    return swept


def _check_count(count: int) -> None:
    if count > MOST_VARIANTS:
        raise InputError(f"That makes more than {MOST_VARIANTS} variants, which is the limit. Compare fewer at a time.")


def _with_method(variants: list[tuple[int, Settings]], field: str) -> list[tuple[int, Settings]]:
    """Check the parameter `field`. A method that it names and no variant has is added to them all."""
    name, _, key = field.rpartition(".")
    used = [_describe(method) for _, settings in variants for method in settings.methods]
    if name and name not in dict(used):
        variants = [(at, settings.replace(methods=[*settings.methods, name])) for at, settings in variants]
        used.append(_describe(name))
    known = dict.fromkeys(f"{method}.{parameter}" for method, parameters in used for parameter in parameters)
    if not any(field == option or (not name and option.endswith(f".{key}")) for option in known):
        options = (
            [option for option in known if option.startswith(f"{name}.")] if name else [*Settings.model_fields, *known]
        )
        raise InputError(
            f"Cannot sweep the unknown field {quoted(field)}. Use METHOD.PARAMETER or one of: {', '.join(options)}.",
            "sweep",
        )
    return variants


def _with_value(settings: Settings, field: str, value: Any) -> Settings:
    if field in Settings.model_fields:
        return settings.replace(**{field: value})
    methods = [_with_parameter(method, field, value) for method in settings.methods]
    return settings.replace(methods=methods) if methods else settings


def _with_parameter(method: Any, field: str, value: Any) -> Any:
    (wanted, _, key), (name, parameters) = field.rpartition("."), _describe(method)
    if wanted not in ("", name) or key not in parameters:
        return method
    if isinstance(method, str):
        return format_method(name, parse_method(method)[1] | {key: value})
    return _built(method).replace(**{key: value})


def _describe(method: Any) -> tuple[str, list[str]]:
    """A method's name and parameters."""
    from reground.methods.registry import method_class, name_of  # needs PyTorch

    if isinstance(method, str):
        return (name := parse_method(method)[0]), list(method_class(name).model_fields)
    return name_of(built := _built(method)), list(type(built).model_fields)


def _built(method: Any) -> Any:
    from reground.methods.registry import build_methods

    return build_methods([method], {})[0]
