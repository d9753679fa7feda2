"""The examples in the docs run. Blocks marked `console` need models that the tests do not download."""

import re
import shlex
from pathlib import Path

import pytest
from studio_server import serving
from support import ROOT

from reground import Settings
from reground.cli import build_parser
from reground.evaluation.benchmarks import LOADERS
from reground.methods.registry import BUILT_IN
from reground.verification.checking import check_image

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


def commands(page, language):
    lines = "\n".join(blocks(page, language)).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("reground ")]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, reground, plugin):
    scripts = []
    for code in blocks(page, "python"):
        if name := re.match(r"# (\w+\.py)\n", code):
            Path(name[1]).write_text(code)
        else:
            scripts.append(code)
    for arguments in commands(page, "sh"):
        status, _, errors = reground(*arguments)
        assert status == 0, errors
    for code in scripts:
        exec(code, {})
    inline = re.findall(r"`reground (evaluate images [a-z][^`]*)`", PAGES[page].read_text())
    for arguments in commands(page, "console") + [shlex.split(command) for command in inline]:
        build_parser().parse_args(arguments)


def test_the_studios_example_fetches_an_image(shapes, tmp_path):
    exec(blocks("studio.md", "python")[0], names := {})
    with serving(shapes, tmp_path) as address:
        assert names["generate"](address, {"prompt": "a ring"}).startswith(b"\x89PNG")


def test_the_examples_loss_moves_the_figure_and_fits_in_25_lines(reground, shapes):
    [code] = [code for code in blocks("methods.md", "python") if "keep_inside" in code]
    exec(code, names := {})
    scene = names["scene"]
    guided, unguided = (
        check_image(result.image, scene, shapes.detector)
        for result in (names["result"], shapes(scene, gamma=0, methods=[], seed=0))
    )
    assert guided.regions[0].iou > unguided.regions[0].iou + 0.3
    assert len(code.splitlines()) < 25


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_every_setting_parameter_and_benchmark_is_documented():
    assert [name for name in Settings.model_fields if f"`{name}`" not in PAGES["generating.md"].read_text()] == []
    assert [name for name in LOADERS if f"`{name}`" not in PAGES["evaluation.md"].read_text()] == []
    for name, method in BUILT_IN.items():
        row = next(line for line in PAGES["methods.md"].read_text().splitlines() if line.startswith(f"| `{name}` |"))
        for key, field in method.model_fields.items():
            default = "" if field.default is None else f"={str(field.default).lower().removesuffix('.0')}"
            assert f"`{key}{default}`" in row
