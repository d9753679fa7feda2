"""Draw scenes under several settings, on shared seeds, as a labelled contact sheet."""

import json
from argparse import ArgumentParser, Namespace

from reground.cli.console import add_output, check_count, progress_bar, warn
from reground.cli.request import add_request_arguments, load_pipeline, read_request
from reground.cli.variants import add_variant_arguments, read_variants, usual_variants

MOST_SEEDS = 32


def add_arguments(parser: ArgumentParser) -> None:
    add_request_arguments(parser)
    add_variant_arguments(parser, gammas=(0, 0.3, 1))
    output = parser.add_argument_group("output")
    add_output(output, "PNG", default="compare.png")
    output.add_argument(
        "-n", "--count", type=int, default=2, metavar="N", help="seeds of each scene, one a row; default 2"
    )
    output.add_argument("--no-boxes", action="store_true", help="leave the regions' outlines off the images")
    output.add_argument("--force", action="store_true", help="replace a file that exists")
    output.add_argument("--json", action="store_true", help="print a JSON object that describes the sheet")


def run(options: Namespace) -> int:
    from reground.formats.drawing import check_sheet_path  # NumPy would slow every command's --help

    check_count(options.count, MOST_SEEDS)
    request = read_request(options)
    variants = read_variants(request.settings, options)
    check_sheet_path(options.output, overwrite=options.force)

    from reground.evaluation.comparison import draw_columns, prepare_columns, steps_of

    pipeline = load_pipeline(request.source, request.settings, options, request.has_regions)
    variants = variants or usual_variants(request.settings, options, pipeline.model.traits)
    columns = prepare_columns(pipeline, list(request.scenes.values()), variants, count=options.count)
    with progress_bar(steps_of(columns)) as bar:
        comparison = draw_columns(pipeline, columns, bar.update)
    comparison.save(options.output, boxes=not options.no_boxes, overwrite=options.force)

    named = comparison.columns
    warn(f"{label}: {warning}" for label, results in named.items() for result in results for warning in result.warnings)
    seeds = [result.seed for result in next(iter(named.values()))]
    if options.json:
        print(json.dumps({"path": str(options.output), "seeds": seeds, "columns": list(named)}))
    else:
        print(f"saved {options.output} (seeds {', '.join(map(str, seeds))})")
    return int(any(result.flagged for results in named.values() for result in results))
