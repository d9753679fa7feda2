"""Draw one scene under several settings, on shared seeds, as a labelled contact sheet."""

import json
import re
from argparse import ArgumentParser, Namespace
from itertools import product
from pathlib import Path

from reground.cli.console import check_count, progress_bar, warn
from reground.cli.request import add_request_arguments, read_request
from reground.errors import InputError
from reground.formats.png import check_png_path, write_png
from reground.settings import Settings

MOST_SEEDS, MOST_COLUMNS = 32, 32


def add_arguments(parser: ArgumentParser) -> None:
    add_request_arguments(parser)
    axes = parser.add_argument_group(
        "columns", "One for each combination. With none of these: both wirings at gamma 0, 0.3 and 1."
    )
    axes.add_argument("--wirings", nargs="+", metavar="WIRING")
    axes.add_argument("--gammas", nargs="+", metavar="GAMMA")
    axes.add_argument("--methods", dest="method_sets", nargs="+", metavar="METHOD", help="none, NAME, or NAME+NAME")
    output = parser.add_argument_group("output")
    output.add_argument(
        "-o", "--output", type=Path, default=Path("compare.png"), metavar="PNG", help="default compare.png"
    )
    output.add_argument("-n", "--count", type=int, default=2, metavar="N", help="seeds, one a row; default 2")
    output.add_argument("--force", action="store_true", help="replace a file that exists")
    output.add_argument("--json", action="store_true", help="print a JSON object that describes the sheet")


def run(options: Namespace) -> int:
    check_count(options.count, MOST_SEEDS)
    request = read_request(options)
    scene, *others = request.scenes.values()
    if others:
        raise InputError(f"{options.scene} has {len(request.scenes)} scenes, and compare takes one.")
    columns = _columns(request.settings, options)
    check_png_path(options.output, overwrite=options.force)

    from reground.comparison import compare

    pipeline = request.load()
    settled = [settings.over(pipeline.model.defaults.settings) for settings in columns]
    variants = {_label(settings, pipeline.model.grounded): settings for settings in settled}
    with progress_bar(options.count * sum(settings.steps for settings in variants.values())) as bar:
        comparison = compare(pipeline, scene, variants, count=options.count, progress=bar.update)
    write_png(comparison.sheet(), options.output, overwrite=options.force)

    labelled = {", ".join(label.splitlines()): results for label, results in comparison.columns.items()}
    warn(
        f"{label}: {warning}"
        for label, results in labelled.items()
        for result in results
        for warning in result.warnings
    )
    seeds = [result.seed for result in next(iter(labelled.values()))]
    if options.json:
        print(json.dumps({"path": str(options.output), "seeds": seeds, "columns": list(labelled)}))
    else:
        print(f"saved {options.output} (seeds {', '.join(map(str, seeds))})")
    return int(any(result.flagged for results in labelled.values() for result in results))


def _columns(shared: Settings, options: Namespace) -> list[Settings]:
    wirings, gammas = options.wirings, options.gammas
    for flag, one, several in (("wiring", options.wiring, wirings), ("gamma", options.gamma, gammas)):
        if one and several:
            raise InputError(f"--{flag} and --{flag}s contradict each other. Keep one.")
    if not (wirings or gammas or options.method_sets):
        wirings = [options.wiring] if options.wiring else ["sequential", "parallel"]
        gammas = [options.gamma] if options.gamma else [0, 0.3, 1]
    # A plus joins methods only before a letter, since one may also stand in a number such as 1e+2.
    method_sets = [re.split(r"\+(?=[a-z])", methods) for methods in options.method_sets or ["none"]]
    columns = [
        shared.replace(
            wiring=wiring or shared.given.get("wiring"),
            gamma=shared.given.get("gamma") if gamma is None else gamma,
            methods=[*shared.methods, *methods],
        )
        for wiring, gamma, methods in product(wirings or [None], gammas or [None], method_sets)
    ]
    if len(columns) > MOST_COLUMNS:
        raise InputError(
            f"That makes {len(columns)} columns, and a sheet holds {MOST_COLUMNS}. Compare fewer settings."
        )
    return columns


def _label(settings: Settings, grounded: bool) -> str:
    """Columns that would make the same images get the same label, and so appear once."""
    name = {"parallel": "ReGround (parallel)", "sequential": "GLIGEN (sequential)"}[settings.wiring]
    grounding = f"{name}, gamma {settings.gamma:g}" if grounded and any(settings.gates()) else "no grounding"
    return "\n".join([grounding, *(f"+ {method}" for method in settings.methods)])
