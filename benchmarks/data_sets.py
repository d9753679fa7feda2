"""`reground dataset` on `shapes`: whether its labels are true, and what it costs in time and memory."""

import argparse
import contextlib
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

import psutil
from judge import shapes_in, train_judge
from PIL import Image
from pycocotools.coco import COCO

from reground import Pipeline, Settings, read_scenes
from reground.cli import main
from reground.datasets.dataset import Dataset
from reground.runs.folder import claim_folder
from reground.shapes.world import SHAPES
from reground.spec.boxes import in_fractions
from reground.spec.source import ModelSource

TINY = ["--model", "shapes", "--no-verify", "--steps", "1", "--width", "32", "--height", "32"]


def reground(*arguments: object) -> float:
    """In this process. Returns the seconds that it took."""
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(list(map(str, arguments))) == 0
    return time.perf_counter() - started


def in_a_process(*arguments: object) -> tuple[float, float]:
    """The command's seconds, and its peak memory in MB."""
    started, peak = time.perf_counter(), 0
    with psutil.Popen([sys.executable, "-m", "reground", *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
    assert process.returncode == 0
    return time.perf_counter() - started, peak / 1e6


def scenes(folder: Path, count: int) -> Path:
    grounds = ("on snow", "on sand", "on water", "at night")
    templates = [word for ground in grounds for word in ("--template", f"{{objects}} {ground}")]
    reground("sample", "-n", count, "--classes", *SHAPES, *templates, "-o", folder / f"{count}.jsonl")
    return folder / f"{count}.jsonl"


def labels(folder: Path) -> None:
    import supervision  # slow to import, and other benchmarks import this file

    made = folder / "labels"
    seconds = reground("dataset", scenes(folder, 2100), "-o", made, "--model", "shapes")
    summary, judge, coco = (
        json.loads((made / "summary.json").read_text()),
        train_judge(),
        COCO(made / "annotations.json"),
    )
    loaded = supervision.DetectionDataset.from_coco(str(made / "images"), str(made / "annotations.json"))
    right = 0
    for image in coco.imgs.values():
        labels = coco.imgToAnns[image["id"]]
        boxes = [in_fractions((x, y, x + w, y + h), (128, 128)) for x, y, w, h in (label["bbox"] for label in labels)]
        seen = shapes_in(judge, Image.open(made / "images" / image["file_name"]), boxes)
        right += sum(
            shape == coco.cats[label["category_id"]]["name"] for shape, label in zip(seen, labels, strict=True)
        )
    print(f"{len(loaded)} images of {summary['scenes']} scenes, in {summary['attempts']} attempts and {seconds:.0f} s")
    print(f"The judge agrees with {right} of {len(coco.anns)} labels: {right / len(coco.anns):.2%}")


def throughput(folder: Path) -> None:
    """Each side reads the scenes and loads the model."""
    path, seconds = scenes(folder, 256), ([], [])
    for turn in range(6):
        started = time.perf_counter()
        deque(Pipeline.from_pretrained("shapes").stream(read_scenes(path), seed=0), maxlen=0)
        seconds[0].append(time.perf_counter() - started)
        seconds[1].append(reground("dataset", path, "-o", folder / f"turn-{turn}", "--model", "shapes", "--no-verify"))
    stream, dataset = (statistics.median(turns[1:]) for turns in seconds)
    print(f"256 scenes: stream {stream:.1f} s, data set {dataset:.1f} s, or {stream / dataset:.0%} of its rate")


def memory(folder: Path) -> None:
    for count in (2000, 20_000):
        seconds, peak = in_a_process("dataset", scenes(folder, count), "-o", folder / f"memory-{count}", *TINY)
        print(f"{count} scenes of 32 x 32 pixels and one step: {peak:.0f} MB at most, {seconds:.0f} s")


def resume(folder: Path) -> None:
    """The folder is filled with copies of one real record and its image."""
    reground("dataset", scenes(folder, 1), "-o", folder / "one", *TINY)
    entry = json.loads((folder / "one/records/000000.json").read_text())["0"]
    picture, path, large = (folder / "one" / entry["file"]).read_bytes(), scenes(folder, 100_000), folder / "large"
    dataset = Dataset.open(
        path, large, Settings(verify=False, steps=1, width=32, height=32), ModelSource(model="shapes"), True
    )
    claim_folder(large, dataset.run)
    (large / "images").mkdir()
    for chunk in dataset.chunks:
        for index in chunk.indices:
            (large / f"images/{index:06}.png").write_bytes(picture)
        chunk.write({index: entry | {"file": f"images/{index:06}.png"} for index in chunk.indices})
    for work in ("writing the labels of", "resuming"):
        print("{} 100,000 scenes: {:.1f} s, {:.0f} MB".format(work, *in_a_process("dataset", path, "-o", large, *TINY)))


ROWS = {row.__name__: row for row in (labels, throughput, memory, resume)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    for name in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as temporary:
            ROWS[name](Path(temporary))
