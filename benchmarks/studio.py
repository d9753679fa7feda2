"""What a large photo adds to a studio job on `shapes`, and how long Cancel takes at each stage."""

import argparse
import io
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
from fastapi.testclient import TestClient
from PIL import Image

from reground import Pipeline
from reground.studio.app import create_app

REGIONS = [{"phrase": "red circle", "box": [0.2, 0.2, 0.5, 0.6]}]
# With no grounding and another prompt the circle is missing, so there are retries.
RETRIED = {"prompt": "a blue square", "attempts": 8, "gamma": 0, "methods": []}


def photo(width: int, seed: int) -> bytes:
    """Smooth colours with sensor-like grain, which is what makes a photograph slow to compress."""
    rng, size = np.random.default_rng(seed), (width, width * 3 // 4)
    smooth = np.asarray(Image.fromarray(rng.integers(90, 200, (6, 8, 3), "uint8")).resize(size))
    Image.fromarray(smooth + rng.integers(0, 12, smooth.shape, "uint8")).save(file := io.BytesIO(), "JPEG", quality=92)
    return file.getvalue()


def start(api: TestClient, source: str, prompt: str = "a red circle", **settings: object) -> str:
    request = {
        "scene": {"prompt": prompt, "regions": REGIONS, "source_image": source},
        "settings": {"seed": 0, "verify": True} | settings,
    }
    return "/api/jobs/" + api.post("/api/jobs", json=request).raise_for_status().json()["id"]


def upload(api: TestClient, data: bytes) -> str:
    """As the page does it, which also asks for the preview."""
    source = api.post("/api/open", content=data).json()["photo"]
    api.get(f"/api/uploads/{source.removeprefix('upload:')}").raise_for_status()
    return source


def time_job(api: TestClient, data: bytes) -> tuple[float, float]:
    """Seconds to open the photo, and from Generate to the finished entry."""
    began = time.perf_counter()
    source, opened = upload(api, data), time.perf_counter()
    assert api.get(start(api, source), params={"wait": 60}).json()["status"] == "done"
    return opened - began, time.perf_counter() - opened


def time_cancel(api: TestClient, worker: ThreadPoolExecutor, job: str, stage: str) -> str:
    while (state := api.get(job).json())["stage"] != stage:
        if state["status"] not in ("waiting", "running"):
            return "not reached"
        time.sleep(0.005)
    began = time.perf_counter()
    status, answered = api.delete(job).json()["status"], time.perf_counter()
    worker.submit(lambda: None).result()
    return f"{status} in {answered - began:.2f} s; the next job can start after {time.perf_counter() - began:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=4000, help="of the 4:3 photo; 4000 is 12 MP")
    parser.add_argument("--repeats", type=int, default=3)
    options, worker = parser.parse_args(), ThreadPoolExecutor(1)
    pipeline = worker.submit(Pipeline.from_pretrained, "shapes", device="cpu").result()
    with tempfile.TemporaryDirectory() as folder:
        app = create_app(pipeline, Path(folder), NotImplementedError, worker=worker)
        with TestClient(app, base_url="http://localhost") as api:
            time_job(api, photo(144, 0))
            small, large = (
                [time_job(api, photo(width, seed)) for seed in range(options.repeats)] for width in (144, options.width)
            )
            (_, base), (opening, job) = (map(median, zip(*times, strict=True)) for times in (small, large))
            print(f"opening {opening:.2f} s; job {job:.2f} s, {job - base:.2f} s more than with a small photo")
            source = upload(api, photo(options.width, 0))
            for stage, settings in {"drawing": {}, "retrying": RETRIED, "finishing": {}}.items():
                print(f"Cancel while {stage}: {time_cancel(api, worker, start(api, source, **settings), stage)}")


if __name__ == "__main__":
    main()
