"""The flags that make several settings out of one, for commands that compare them."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from reground.cli.console import add_repeatable
from reground.errors import InputError
from reground.evaluation.sweeps import sweep
from reground.spec.settings import PRESETS, Settings
from reground.spec.values import quoted

if TYPE_CHECKING:
    from reground.backbones.protocol import Traits


def add_variant_arguments(parser: ArgumentParser, gammas: Sequence[float]) -> None:
    listed = ", ".join(f"{gamma:g}" for gamma in gammas)
    axes = parser.add_argument_group(
        "variants", f"One for each combination. With none of these: both wirings at gamma {listed}."
    )
    axes.add_argument("--wirings", nargs="+", metavar="WIRING")
    axes.add_argument("--gammas", nargs="+", metavar="GAMMA")
    axes.add_argument("--methods", dest="method_sets", nargs="+", metavar="METHOD", help="none, NAME, or NAME+NAME")
    add_repeatable(axes, "--sweep", "FIELD=A,B", "a setting or METHOD.PARAMETER")
    parser.set_defaults(default_gammas=gammas)


def usual_variants(shared: Settings, options: Namespace, traits: "Traits") -> list[Settings]:
    """For a command with no axis: wiring and gamma vary, if the model has them and no flag or preset sets them."""
    preset = PRESETS.get(options.preset, {})
    axes = {"wiring": ["sequential", "parallel"], "gamma": options.default_gammas}
    if not traits.grounded and "regional" in traits.hooks:
        axes["methods"] = ["bind", "regional"]
    free = [field for field in axes if field in traits.settings and not getattr(options, field) and field not in preset]
    return [settings for _, settings in sweep([shared], {field: axes[field] for field in free})]


def read_variants(shared: Settings, options: Namespace) -> list[Settings]:
    """Empty if no axis is given."""
    axes = _read_axes(options)
    variants = [settings for _, settings in sweep([shared], axes)] if axes else []
    if methods := [method for settings in variants for method in settings.methods]:
        from reground.methods.registry import build_methods  # needs PyTorch

        for method in dict.fromkeys(methods):
            build_methods([method], {})  # a bad parameter should not have to wait for a download
    return variants


def _read_axes(options: Namespace) -> dict[str, Sequence[Any]]:
    flags = {"wiring": options.wirings, "gamma": options.gammas, "methods": options.method_sets}
    axes = {field: values for field, values in flags.items() if values}
    for text in options.sweep:
        name, _, listed = (part.strip() for part in text.partition("="))
        method, dot, key = name.rpartition(".")
        field, values = method + dot + key.replace("-", "_"), [value.strip() for value in listed.split(",")]
        field = "methods" if field == "method" else field
        if not field or not all(values):
            raise InputError(f"Cannot read the sweep {quoted(text)}. Write FIELD=A,B, such as cfg=3,7.5.", "sweep")
        if field in axes:
            raise InputError(f"{field} is varied twice. Give all its values in one place.", "sweep")
        axes[field] = values
    for field in axes.keys() & Settings.model_fields.keys() - {"methods"}:
        if getattr(options, field) is not None:
            raise InputError(f"--{field.replace('_', '-')} and several values of it contradict each other. Keep one.")
    return {field: [_value(field, text, options) for text in texts] for field, texts in axes.items()}


def _value(field: str, text: str, options: Namespace) -> Any:
    if field == "methods":
        # A plus joins methods only before a letter, since one may also stand in a number such as 1e+2.
        return [*(options.methods or ()), *re.split(r"\+(?=[a-z])", text)]
    return None if text == "none" else text.split("+") if field == "classes" else text
