"""Score layouts, detections or generated images on the papers' benchmarks or your scenes."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reground.cli.console import add_output, add_repeatable, progress_bar, warn
from reground.cli.dataset import add_runner_arguments, read_runner, report_unfinished
from reground.cli.plan import add_llm_arguments, load_planner
from reground.cli.request import add_model_arguments, add_settings_arguments, read_loader, read_settings, read_source
from reground.cli.variants import add_variant_arguments, read_variants, usual_variants
from reground.errors import InputError
from reground.evaluation.options import JUDGES, METRICS, default_metrics
from reground.formats.files import check_writable, write_bytes
from reground.spec.settings import Settings
from reground.spec.values import quoted

if TYPE_CHECKING:
    from reground.evaluation.benchmark import Benchmark


def add_arguments(parser: ArgumentParser) -> None:
    kinds = parser.add_subparsers(required=True, metavar="WHAT")
    parsers = {}
    for kind in (layouts, detections, images, prompts, captions):
        command = parsers[kind] = kinds.add_parser(
            kind.__name__, help=kind.__doc__, description=kind.__doc__, allow_abbrev=False
        )
        command.set_defaults(kind=kind)
        if kind is not detections:
            command.add_argument(
                "benchmark", metavar="BENCHMARK", help="such as shapes or coco-mig, or a .jsonl file of scenes"
            )
            command.add_argument("--data", type=Path, metavar="DIR", help="the folder of the published files")
            command.add_argument("--limit", type=int, metavar="N", help="take this many cases, evenly spread")
        if kind in (layouts, detections, images):
            command.add_argument("--json", action="store_true", help="print the scores as JSON")

    parsers[layouts].add_argument("--layouts", type=Path, required=True, metavar="FILE")
    parsers[detections].add_argument("--truth", type=Path, required=True, metavar="COCO.json")
    parsers[detections].add_argument("--detections", type=Path, required=True, metavar="RESULTS.json")
    parsers[detections].add_argument(
        "--against", type=Path, metavar="RESULTS.json", help="also give the difference from these, with its interval"
    )

    command = parsers[images]
    add_output(command, "DIR", "default evaluation-BENCHMARK; run again to resume")
    command.add_argument("--layouts", type=Path, metavar="FILE", help="for a benchmark that has only prompts")
    command.add_argument(
        "--metrics", nargs="*", choices=METRICS, help="beyond the benchmark's own; default clip, except on shapes"
    )
    command.add_argument("--reference", type=Path, metavar="DIR", help="real pictures, for fid")
    command.add_argument(
        "--judge", action="append", default=[], metavar="ROLE=MODEL", help=f"for one of {', '.join(JUDGES)}"
    )
    command.add_argument("--seeds", type=int, default=1, metavar="N", help="images a case; default 1")
    add_repeatable(command, "--images", "DIR", "score these pictures too", Path)
    command.add_argument("--baseline", type=int, default=1, metavar="ROW", help="differences are from it; default 1")
    add_variant_arguments(command, gammas=(1, 0.5, 0.3, 0.2, 0.1))
    add_runner_arguments(command)
    add_settings_arguments(command)
    add_model_arguments(command)

    add_output(parsers[prompts], "FILE", "by default standard output")
    parsers[prompts].add_argument("--force", action="store_true", help="replace a file that exists")

    add_llm_arguments(parsers[captions])
    parsers[captions].add_argument("--device", help="for a local model; by default the fastest")
    parsers[captions].add_argument(
        "--force", action="store_true", help="write every caption again; otherwise the run resumes"
    )


def run(options: Namespace) -> int:
    options.kind(options)
    return 0


def layouts(options: Namespace) -> None:
    """The format, validity and correctness of layouts, in percent."""
    from reground.evaluation.layouts import read_layouts, score_layouts

    scores = score_layouts(_benchmark(options), read_layouts(options.layouts))
    warn(f"{quoted(prompt)} has no layout, and counts as wrong." for prompt in scores["missing"])
    lines = (f"{name} {round(value, 2)}" for name, value in (scores | {"missing": len(scores["missing"])}).items())
    print(json.dumps(scores) if options.json else "\n".join(lines))


def detections(options: Namespace) -> None:
    """COCO's average precision of any detector's results, as fractions."""
    from reground.evaluation.average_precision import SCORES
    from reground.evaluation.detections import score_detections

    report = score_detections(options.truth, options.detections, options.against)
    if options.json:
        print(json.dumps(report))
        return
    for title, part in (("", report), ("difference in ", report.get("difference"))):
        for name, scores in [("", part), *part["classes"].items()] if part else ():
            cells = [f"{title}{score} {_fraction(scores[score])}" for score in SCORES]
            print(f"{quoted(name)}: {', '.join(cells)}" if name else "\n".join(cells))


def _fraction(score: Any) -> str:
    if not isinstance(score, dict):
        return str(round(score, 4))
    return f"{score['value']:+.4f}" + (" ({:+.4f} to {:+.4f})".format(*score["interval"]) if score["interval"] else "")


def images(options: Namespace) -> None:
    """Generate under several settings on shared seeds, score, and write tables and a report."""
    from reground.evaluation.benchmarks import open_benchmark

    benchmark = open_benchmark(options.benchmark, options.data, options.layouts, options.limit)
    settings, judges, runner = read_settings(options), _judges(options.judge), read_runner(options)
    variants = read_variants(settings, options)
    folder = options.output or Path(f"evaluation-{benchmark.name}")
    check_writable(folder / "results.json", overwrite=True)
    options.model = options.model or ("shapes" if benchmark.name.startswith("shapes") else None)
    source = read_source(options)

    from reground.evaluation.images import evaluate_images
    from reground.evaluation.tables import score_groups

    def counted(drawn: list[Settings]) -> list[tuple[None, Settings]]:
        bar.reset(len(benchmark.cases) * options.seeds * (len(drawn) + len(options.images)))
        return [(None, variant) for variant in drawn]

    with progress_bar(0, "image") as bar:
        is_decided = variants or (options.images and not settings.given)
        results = evaluate_images(
            read_loader(source, options),
            benchmark,
            counted(variants) if is_decided else lambda traits: counted(usual_variants(settings, options, traits)),
            folder,
            images=[(None, path) for path in options.images],
            seeds=options.seeds,
            baseline=options.baseline,
            metrics=default_metrics(benchmark.name, source.model) if options.metrics is None else options.metrics,
            judges=judges,
            reference=options.reference,
            runner=runner,
            progress=bar.update,
        )
    if results is None:
        report_unfinished(options)
        return
    warn(results["notes"])
    if options.json:
        print(json.dumps(results))
        return
    overall = score_groups(results["variants"])[""]
    for row in results["variants"]:
        print(
            f"{row['label']}: "
            + ", ".join(f"{name} {_percent(row['scores'][name])}" for name in overall if name in row["scores"])
        )
    print(f"saved {folder / 'report.html'}")


def _percent(score: dict[str, Any]) -> str:
    return f"{score['value']:.1f}" + (" ({:.0f}-{:.0f})".format(*score["interval"]) if score.get("interval") else "")


def prompts(options: Namespace) -> None:
    """Print a benchmark's prompts, for reground plan --prompts."""
    text = "\n".join(dict.fromkeys(case.scene.prompt for case in _benchmark(options).cases))
    if options.output:
        write_bytes(options.output, f"{text}\n".encode(), overwrite=options.force)
    else:
        print(text)


def captions(options: Namespace) -> None:
    """Have a language model rewrite NSR-1K's captions, which makes NSR-1K-GPT."""
    from reground.evaluation.benchmark import find_file
    from reground.evaluation.benchmarks import spread
    from reground.evaluation.benchmarks.nsr1k import cases_to_rewrite, rewritten_file, write_captions

    task = options.benchmark.removeprefix("nsr1k-gpt-")
    if task not in ("counting", "spatial"):
        raise InputError(
            f"{quoted(options.benchmark)} has no rewritten captions. Use nsr1k-gpt-counting or nsr1k-gpt-spatial."
        )
    cases = spread(cases_to_rewrite(options.data, task), options.limit)
    path = find_file(options.data, f"{task}.val.json").with_name(rewritten_file(task))
    check_writable(path, overwrite=True)
    planner = load_planner(options)
    with progress_bar(len(cases), "caption") as bar:
        write_captions(path, cases, planner, options.force, bar.update)
    print(f"saved {path}")


def _benchmark(options: Namespace) -> "Benchmark":
    from reground.evaluation.benchmarks import load_benchmark

    return load_benchmark(options.benchmark, options.data, options.limit)


def _judges(pairs: list[str]) -> dict[str, str]:
    judges = {role: model for role, _, model in (pair.partition("=") for pair in pairs)}
    if bad := [role for role, model in judges.items() if role not in JUDGES or not model]:
        raise InputError(f"--judge {quoted(bad[0])} is not ROLE=MODEL. The roles are: {', '.join(JUDGES)}.")
    return judges
