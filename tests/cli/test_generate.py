import json
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from support import DATA, PETS, levels_apart

from reground import Settings
from reground.formats.images import read_record

TINY = ("--model", DATA / "gligen-2023", "--steps", 2, "--device", "cpu", "--dtype", "float32")
CAT = ("a cat", "--box", "cat", 0.1, 0.2, 0.45, 0.8)


def written():
    return sorted(path.as_posix() for path in Path().rglob("*") if path.is_file())


def write_lines(*scenes):
    Path("scenes.jsonl").write_text("".join(scene.model_dump_json() + "\n" for scene in scenes))


def test_flags_a_scene_file_and_the_library_make_one_image(reground, gligen):
    boxes = ("--box", "cat", 10, 20, 45, 80, "--box", "dog", 55, 15, 95, 70, "--canvas", 100, 100)
    Path("pets.json").write_text(PETS.model_dump_json())
    assert reground("generate", PETS.prompt, *boxes, *TINY, "--seed", 3) == (0, "saved out.png (seed 3)\n", "")
    assert reground("generate", "--scene", "pets.json", *TINY, "--seed", 3, "-o", "new/b.png")[0] == 0
    expected = gligen(PETS, steps=2, seed=3).image
    assert [levels_apart(Image.open(name), expected) for name in ("out.png", "new/b.png")] == [0, 0]


def test_an_earlier_png_is_reproduced_and_flags_beat_it(reground):
    Image.radial_gradient("L").save("mask.png")
    settings = ("--gamma", 0.5, "--width", 96, "--method", "a-star:step_size=3", "--negative-prompt", "tree")
    reground("generate", *CAT, "--mask", "dog", "mask.png", *TINY, *settings)
    Path("mask.png").unlink()
    assert reground("generate", "--scene", "out.png", "--device", "cpu", "-o", "again.png")[0] == 0
    assert Path("again.png").read_bytes() == Path("out.png").read_bytes()

    reground(
        "generate", "a dog", "--scene", "out.png", "--preset", "gligen", "--method", "none", "--seed", 1, "-o", "b.png"
    )
    record = read_record(Path("b.png"))
    assert (record.scene.prompt, record.settings.gamma, record.settings.methods) == ("a dog", 0.3, ())
    assert (record.scene.negative_prompt, record.settings.width, record.settings.seed) == ("tree", 96, 1)


def test_a_png_does_not_name_the_folders_above_its_model(reground, checkpoint, tmp_path):
    reground("generate", *CAT, "--model", checkpoint, "--steps", 1)
    assert tmp_path.name.encode() not in Path("out.png").read_bytes()
    assert read_record(Path("out.png")).model.model == str(checkpoint)


def test_several_images_with_their_overlays_and_attention(reground):
    status, output, _ = reground("generate", *CAT, *TINY, "-n", 2, "--seed", 7, "--overlay", "--attention", "--json")
    reports = [json.loads(line) for line in output.splitlines()]
    assert (status, [report["seed"] for report in reports]) == (0, [7, 8])
    assert written() == sorted(report[key] for report in reports for key in ("path", "overlay", "attention"))
    overlay = Image.open("out-1.overlay.png")
    assert overlay.getpixel((round(0.45 * overlay.width) - 1, overlay.height // 2)) == (0x56, 0xB4, 0xE9)
    assert Image.open("out-1.attention.png").width > 2 * overlay.width


def test_a_file_of_scenes_fills_a_folder_and_resumes(reground):
    write_lines(PETS.replace(seed=50), PETS, PETS.replace(regions=()))
    command = ("generate", "--scene", "scenes.jsonl", *TINY, "--batch-size", 1, "-o", "folder")
    reground(*command)
    first = {path: path.read_bytes() for path in sorted(Path("folder").glob("*.png"))}
    seeds = [read_record(path).settings.seed for path in first]
    assert ([path.stem for path in first], seeds[0], seeds[2]) == (["000000", "000001", "000002"], 50, seeds[1] + 1)

    Path("folder/000001.png").unlink()
    lines = [
        f"{word} {path} (seed {seed})\n"
        for word, path, seed in zip(("kept", "saved", "kept"), first, seeds, strict=True)
    ]
    assert reground(*command)[:2] == (0, "".join(lines))
    status, _, errors = reground(*command, "--cfg", 2)
    assert (status, "--force" in errors) == (2, True)
    assert {path: path.read_bytes() for path in first} == first


def test_one_bad_scene_stops_the_run_before_it_starts(reground):
    write_lines(PETS, PETS.replace(prompt="cat " * 2000))
    status, _, errors = reground("generate", "--scene", "scenes.jsonl", *TINY)
    assert (status, written()) == (2, ["scenes.jsonl"])
    assert "line 2: The prompt has 2000 tokens" in errors


@pytest.mark.parametrize("name", ["out.png", "out.overlay.png"])
def test_no_file_is_replaced_without_force(reground, name):
    Path(name).write_text("mine")
    status, _, errors = reground("generate", *CAT, *TINY, "--overlay")
    assert (status, "--force" in errors, written(), Path(name).read_text()) == (2, True, [name], "mine")
    assert reground("generate", *CAT, *TINY, "--overlay", "--force")[0] == 0
    assert Image.open(name).format == "PNG"


NEEDS_NO_MODEL = [
    (("generate", "a", "--box", "cat", 10, 20, 300, 400), 'Region 1 ("cat") has x0 = 10'),
    (("generate", "a", "--box", "cat", -0.1, 0, 1, 1), "x0 = -0.1"),
    (("generate", "a", "--box", "cat", 0, 0, "nan", 1), "x1 = nan"),
    (("generate", "a", "--box", "", 0, 0, 1, 1), "phrase is empty"),
    (("generate", "a", "--box", "cat", 0, 0, 1), "expected 5 arguments"),
    (("generate", "a", "--mask", "cat", "nowhere.png"), "nowhere.png"),
    (("generate", "a", "--gamma", "2"), 'gamma = "2"'),
    (("generate", "a", "-o", "a.gif", "-n", 2), "Use a.png"),
    (("generate", "a", "-n", 0), "-n is 0"),
    (("generate", "--scene", "nowhere.json"), "Cannot read nowhere.json"),
    (("generate",), "Give a PROMPT"),
    (("compare", "a", "--wirings", "serial"), 'wiring = "serial"'),
    (("compare", "a", "--gamma", 1, "--gammas", 0, 1), "contradict"),
]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *NEEDS_NO_MODEL,
        (("generate", "a", "--method", "magic"), "Unknown method"),
        (("generate", "a cat", "--model", "shapes"), "Its vocabulary is: circle square"),
        (("generate", "a", "--model", "./nowhere"), "not a folder"),
        (("generate", "a", "--model", "./nowhere", "--method", "refocus:size=1"), 'Unknown key "size"'),
        (("generate", "a", *TINY, "--batch-size", 0), "batch size is 0"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(reground, arguments, message):
    status, output, errors = reground(*arguments)
    assert (status, output, written()) == (2, "", [])
    assert message in errors


def test_help_and_refusals_come_before_pytorch(tmp_path):
    commands = [list(map(str, arguments)) for arguments, _ in NEEDS_NO_MODEL] + [["generate", "--help"]]
    script = f"""
import contextlib, sys
from reground.cli import main
for command in {commands}:
    with contextlib.suppress(SystemExit):
        main(command)
sys.exit("torch" in sys.modules)
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert all(f"--{name.replace('_', '-').removesuffix('s')}" in run.stdout for name in Settings.model_fields)


def test_warnings_reach_the_user_once(reground):
    _, _, errors = reground("generate", "a dog", *CAT[1:], *TINY, "--method", "dense-diffusion", "-n", 2)
    assert errors.count('The prompt lacks "cat"') == 1


def test_segments_become_regions(reground):
    image = Image.new("RGB", (8, 8))
    image.paste("red", (0, 0, 4, 4))
    image.save("map.png")
    assert reground("generate", "a cat", "--segments", "map.png", "cat", *TINY, "--method", "dense-diffusion")[0] == 0
    assert read_record(Path("out.png")).scene.boxes == [(0, 0, 0.5, 0.5)]
