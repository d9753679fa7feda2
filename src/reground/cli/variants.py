"""The flags that make several settings out of one, for commands that compare them."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from itertools import product

from reground.errors import InputError
from reground.spec.settings import Settings

MOST_VARIANTS = 32


def add_variant_arguments(parser: ArgumentParser, gammas: Sequence[float]) -> None:
    listed = ", ".join(f"{gamma:g}" for gamma in gammas)
    axes = parser.add_argument_group(
        "variants", f"One for each combination. With none of these: both wirings at gamma {listed}."
    )
    axes.add_argument("--wirings", nargs="+", metavar="WIRING")
    axes.add_argument("--gammas", nargs="+", metavar="GAMMA")
    axes.add_argument("--methods", dest="method_sets", nargs="+", metavar="METHOD", help="none, NAME, or NAME+NAME")
    parser.set_defaults(default_gammas=gammas)


def read_variants(shared: Settings, options: Namespace) -> list[Settings]:
    wirings, gammas = options.wirings, options.gammas
    for flag, one, several in (("wiring", options.wiring, wirings), ("gamma", options.gamma, gammas)):
        if one and several:
            raise InputError(f"--{flag} and --{flag}s contradict each other. Keep one.")
    if not (wirings or gammas or options.method_sets):
        wirings = [options.wiring] if options.wiring else ["sequential", "parallel"]
        gammas = [options.gamma] if options.gamma else options.default_gammas
    # A plus joins methods only before a letter, since one may also stand in a number such as 1e+2.
    method_sets = [re.split(r"\+(?=[a-z])", methods) for methods in options.method_sets or ["none"]]
    variants = [
        shared.replace(
            wiring=wiring or shared.given.get("wiring"),
            gamma=shared.given.get("gamma") if gamma is None else gamma,
            methods=[*shared.methods, *methods],
        )
        for wiring, gamma, methods in product(wirings or [None], gammas or [None], method_sets)
    ]
    if len(variants) > MOST_VARIANTS:
        raise InputError(
            f"That makes {len(variants)} variants, and the limit is {MOST_VARIANTS}. Compare fewer settings."
        )
    return variants
