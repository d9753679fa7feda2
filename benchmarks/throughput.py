"""Verified images a second on the hard `shapes` scenes, beside release 0.1.0. Each side has its own defaults."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from retries import hard_pictures, hard_scene

RELEASE, ROOT = "77338fc", Path(__file__).absolute().parent.parent
REPEATS = 3
RUN = """
import json, sys, time
from reground import Pipeline, Scene
pipeline, scenes = Pipeline.from_pretrained("shapes"), [Scene(**scene) for scene in json.load(sys.stdin)]
pipeline(scenes[0], seed=0, verify=True)
started = time.perf_counter()
passed = sum(result.verification.passed for result in pipeline.stream(scenes, seed=0, attempts=4))
print(passed / (time.perf_counter() - started))
"""


def rate(checkout: Path, scenes: str) -> float:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(checkout / "src"), *sys.path])}
    return float(subprocess.check_output([sys.executable, "-c", RUN], input=scenes, text=True, env=environment))


if __name__ == "__main__":
    fields = {"prompt": True, "regions": {"__all__": {"phrase", "box"}}}
    scenes = json.dumps([hard_scene(picture).model_dump(include=fields) for picture in hard_pictures("test", 200)])
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=earlier, check=True)
        rates = [[rate(checkout, scenes) for checkout in (Path(earlier), ROOT)] for _ in range(REPEATS)]
    then, now = map(statistics.median, zip(*rates, strict=True))
    print(f"| Verified images a second, against 0.1.0 | {then:.2f} | {now:.2f} | {now / then:.2f}x | |")
