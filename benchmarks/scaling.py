"""Every command on a small input and on one ten times larger. Images get two steps, so that the rest shows.

Commands run in this process, after a first run that pays for the imports, and so cost what their library calls do.
"""

import argparse
import contextlib
import io
import json
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import product
from pathlib import Path
from random import Random

import numpy as np
import psutil
from PIL import Image

from reground.cli import main

Commands = Iterator[tuple[str, list]]  # what each does, and its arguments

SHAPES, SIZE = ["circle", "square", "triangle", "ring"], (640, 480)
QUICK = ["--model", "shapes", "--steps", 2, "--seed", 0]
SMALL = [*QUICK, "--width", 64, "--height", 64]


def reground(arguments: list, new_process: bool = False) -> None:
    arguments = list(map(str, arguments))
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(errors := io.StringIO()):
        if new_process:
            status = subprocess.run([sys.executable, "-m", "reground", *arguments], capture_output=True).returncode
        else:
            status = main(arguments)
    assert status in (0, 3), (arguments, errors.getvalue())  # 3 is a picture that fails verification


def scenes(count: int) -> str:
    reground(["sample", "-n", count, "--classes", *SHAPES, "--template", "{objects} on sand", "-o", "scenes.jsonl"])
    return "scenes.jsonl"


def photo(path: str, pixels: int) -> str:
    """Smooth colours with a camera's grain, which is what makes a photo slow to compress."""
    rng, size = np.random.default_rng(0), (int((pixels * 4 / 3) ** 0.5), int((pixels * 3 / 4) ** 0.5))
    levels = np.array(Image.fromarray(rng.integers(150, 200, (6, 8, 3), np.uint8)).resize(size))
    Image.fromarray(levels + rng.integers(0, 12, (*levels.shape[:2], 1), np.uint8)).save(path, quality=90)
    return path


def labels(count: int) -> list[list[tuple[int, int, int, int, int]]]:
    """For each image, a few of (class, x, y, width, height)."""
    rng, limits = Random(count), ((0, 3), (0, 500), (0, 350), (30, 120), (30, 120))
    return [[tuple(rng.randint(*limit) for limit in limits) for _ in range(rng.randint(1, 8))] for _ in range(count)]


def coco(count: int, path: str = "coco.json") -> list[dict]:
    boxes = [(image, label) for image, own in enumerate(labels(count)) for label in own]
    content = {
        "categories": [{"id": at, "name": name} for at, name in enumerate(SHAPES)],
        "images": [{"id": at, "file_name": f"{at}.jpg", "width": SIZE[0], "height": SIZE[1]} for at in range(count)],
        "annotations": [
            {"id": at, "image_id": image, "category_id": kind, "bbox": box}
            for at, (image, (kind, *box)) in enumerate(boxes)
        ],
    }
    Path(path).write_text(json.dumps(content))
    return content["annotations"]


def painting(scale: int) -> Commands:
    box = ["--box", "red circle", 0.4, 0.4, 0.55, 0.6]
    paint = ["generate", "a red circle", *box, "--image", photo("photo.jpg", 5_000_000 * scale), *QUICK]
    yield "`generate --image`, 5 MP, to PNG", [*paint, "-o", "out.png"]
    others = ["--keep", "square", 0.5, 0.5, 0.7, 0.7, "--erase", 0.1, 0.1, 0.2, 0.2, "--attempts", 2]
    yield "The same to JPEG, with `--keep`, `--erase` and two attempts", [*paint, *others, "-o", "out.jpg"]
    yield "`generate --redraw`, 5 MP", ["generate", "--scene", "out.png", "--redraw", 1, "-o", "again.png"]
    yield "`verify`, 5 MP", ["verify", "photo.jpg", *box, "--detector", "shapes"]


def generate(scale: int) -> Commands:
    command = ["generate", "--scene", scenes(50 * scale), "-o", "out", *SMALL]
    yield "`generate`, 50 scenes", command
    yield "Resuming that", command


def convert(scale: int) -> Commands:
    for folder in ("voc", "labelme", "yolo/labels", "yolo/images"):
        Path(folder).mkdir(parents=True)
    coco(1000 * scale)
    Path("yolo/classes.txt").write_text("\n".join(SHAPES))
    Image.new("RGB", SIZE).save(picture := io.BytesIO(), "JPEG")
    corners = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    for at, own in enumerate(labels(1000 * scale)):
        boxes = [(SHAPES[kind], (x, y, x + w, y + h)) for kind, x, y, w, h in own]
        things = "".join(f"<object><name>{name}</name>{corners.format(*box)}</object>" for name, box in boxes)
        size = "<size><width>{}</width><height>{}</height></size>".format(*SIZE)
        Path(f"voc/{at}.xml").write_text(f"<annotation>{size}{things}</annotation>")
        shapes = [{"label": name, "points": [box[:2], box[2:]], "shape_type": "rectangle"} for name, box in boxes]
        content = {"shapes": shapes, "imageWidth": SIZE[0], "imageHeight": SIZE[1]}
        Path(f"labelme/{at}.json").write_text(json.dumps(content))
        rows = [(k, (x + w / 2) / SIZE[0], (y + h / 2) / SIZE[1], w / SIZE[0], h / SIZE[1]) for k, x, y, w, h in own]
        np.savetxt(f"yolo/labels/{at}.txt", rows, "%g")
        Path(f"yolo/images/{at}.jpg").write_bytes(picture.getvalue())
    for name, path in {"COCO": "coco.json", "VOC": "voc", "LabelMe": "labelme", "YOLO": "yolo"}.items():
        yield f"`convert`, 1,000 images in {name}", ["convert", path, "-o", f"{name}.jsonl"]
    yield "The same with `--keep`", ["convert", "yolo", "--keep", "-o", "kept.jsonl"]
    for folder, source in (("clips", Path("yolo/labels/0.txt")), ("frames", Path("yolo/images/0.jpg"))):
        for clip, frame in product(range(10 * scale), range(10)):
            Path(f"{folder}/{clip}").mkdir(parents=True, exist_ok=True)
            shutil.copy(source, f"{folder}/{clip}/{frame}{source.suffix}")
    shutil.copy("yolo/classes.txt", "clips")
    yield "`convert --images`, 10 clips whose frames share their names", ["convert", "clips", "--images", "frames"]
    sample = ["sample", "-n", 1000 * scale, "--force"]
    yield "`sample`, 1,000 scenes", [*sample, "--classes", *SHAPES]
    yield "`sample --jitter`, from and to 1,000 scenes", [*sample, "--scene", "COCO.jsonl", "--jitter", 0.1]
    yield "`sample --add`, the same", [*sample, "--scene", "kept.jsonl", "--add", "ring"]


def dataset(scale: int) -> Commands:
    command = ["dataset", scenes(50 * scale), "--no-verify", *SMALL]
    yield "`dataset`, 50 scenes", command
    yield "Resuming that", command
    yield "Exporting it with `--yolo --masks`", [*command, "--yolo", "--masks"]


def evaluate(scale: int) -> Commands:
    command = ["evaluate", "images", scenes(20 * scale), "--gammas", 0, 1, *SMALL]
    yield "`evaluate images`, 20 scenes in two variants", command
    yield "Resuming that", command
    rng, truth = Random(0), coco(500 * scale)
    for name in ("a.json", "b.json"):
        found = [label | {"bbox": [v + rng.uniform(0, 9) for v in label["bbox"]]} for label in truth * 3]
        Path(name).write_text(json.dumps([label | {"score": rng.random()} for label in found]))
    command = ["evaluate", "detections", "--truth", "coco.json", "--detections", "a.json"]
    yield "`evaluate detections`, 500 images", command
    yield "The same with `--against`", [*command, "--against", "b.json"]
    things = [[(SHAPES[kind], [value / 640 for value in box]) for kind, *box in own] for own in labels(1000 * scale)]
    cases = [
        {"id": at, "prompt": f"scene {at}", "obj1": own[0], "obj2": own[-1], "relation": "left"}
        for at, own in enumerate(things)
    ]
    Path("spatial.val.json").write_text(json.dumps(cases))
    Path("layouts.json").write_text(json.dumps([{"query_id": at, "object_list": own} for at, own in enumerate(things)]))
    command = ["evaluate", "layouts", "nsr1k-spatial", "--data", ".", "--layouts", "layouts.json"]
    yield "`evaluate layouts`, 1,000 cases", command


def compare(scale: int) -> Commands:
    yield "`compare`, a sheet of 24 images", ["compare", "--scene", scenes(2 * scale), *SMALL]


class Chat(BaseHTTPRequestHandler):
    """A language model that answers at once."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        layout = {"objects": [{"name": "circle", "count": 1, "boxes": [[60, 60, 260, 260]]}], "relations": []}
        message = {"role": "assistant", "content": json.dumps(layout)}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"finish_reason": "stop", "message": message}]}).encode())

    def log_message(self, *_: object) -> None:
        pass


def plan(scale: int) -> Commands:
    Path("prompts.txt").write_text("".join(f"a circle in room {at}\n" for at in range(50 * scale)))
    with HTTPServer(("127.0.0.1", 0), Chat) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        llm = ["--llm-url", f"http://127.0.0.1:{server.server_port}/v1", "--llm", "mock"]
        yield "`plan`, 50 prompts", ["plan", "--prompts", "prompts.txt", "-o", "plans.jsonl", *llm]
        server.shutdown()


def timed(row: Callable[[int], Commands], scale: int, run: Callable, clock: Callable[[], float]) -> list:
    seconds = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for work, arguments in row(scale):
            started = clock()
            run(arguments)
            seconds.append((work, clock() - started))
    return seconds


ROWS = {row.__name__: row for row in (painting, generate, convert, dataset, evaluate, compare, plan)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--cpu", action="store_true", help="count the processor's seconds, as on a busy machine")
    parser.add_argument("--processes", action="store_true", help="start a process for each command, as a shell does")
    options = parser.parse_args()
    clock = (lambda: sum(psutil.Process().cpu_times()[:4])) if options.cpu else time.perf_counter
    measure = partial(timed, run=partial(reground, new_process=options.processes), clock=clock)
    print("| Work | Small | Ten times larger |\n| --- | --- | --- |")
    for row in map(ROWS.get, options.rows):
        if not options.processes:
            measure(row, 1)
        for (work, small), (_, large) in zip(measure(row, 1), measure(row, 10), strict=True):
            print(f"| {work} | {small:.2f} s | {large:.2f} s |", flush=True)
