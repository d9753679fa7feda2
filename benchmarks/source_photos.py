"""Peak memory of convert --keep, sample --add and dataset --merge, on source photos of 12 megapixels.

Sampling is stubbed, and small images are saved in place of its results. All else is real, the model's loading included.
"""

import argparse
import io
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

SIZE = (4000, 3000)


def write_photos(folder: Path, count: int) -> None:
    Image.new("RGB", SIZE, "white").save(photo := io.BytesIO(), "JPEG", optimize=True)
    coco = {"categories": [{"id": 1, "name": "circle"}], "images": [], "annotations": []}
    folder.mkdir()
    for number in range(count):
        (folder / f"{number}.jpg").write_bytes(photo.getvalue() + str(number).encode())  # no two are the same file
        coco["images"].append({"id": number, "file_name": f"{number}.jpg", "width": SIZE[0], "height": SIZE[1]})
        coco["annotations"].append({"id": number + 1, "image_id": number, "category_id": 1, "bbox": [99, 99, 400, 400]})
    (folder / "instances.json").write_text(json.dumps(coco))


def measure(folder: Path, count: int, decode_every: int) -> None:
    from data_sets import reground

    from reground import Pipeline, Result
    from reground.engine.job import Job
    from reground.spec import rasters

    def stub(pipeline: Pipeline, job: Job) -> Result:
        if job.seed % decode_every == 0:
            rasters.decode(job.scene.source_image)
        return Result(Image.new("RGB", (400, 300)), job.scene, job.settings, job.seed, pipeline.model.source)

    Pipeline.run = lambda pipeline, jobs, **_: [stub(pipeline, job) for job in jobs]
    Result.save = lambda result, path: (path.parent.mkdir(exist_ok=True), result.image.save(path))
    real, kept, added = folder / "real", folder / "kept.jsonl", folder / "added.jsonl"
    write_photos(real, count)
    reground("convert", real, "--keep", "--template", "{objects}", "-o", kept)
    reground("sample", "--scene", kept, "--add", "ring", "-n", count, "-o", added)
    export = ["--like", real, "--merge", "--yolo"]
    reground("dataset", added, "-o", folder / "merged", *export, "--model", "shapes", "--no-verify")
    print(f"{count} photos: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:.0f} MB at most")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, nargs="+", default=[200, 2000])
    parser.add_argument("--decode-every", type=int, default=20, metavar="N", help="the stub decodes every Nth photo")
    options = parser.parse_args()
    if len(options.photos) > 1:
        for count in options.photos:
            command = [sys.executable, __file__, "--photos", str(count), "--decode-every", str(options.decode_every)]
            subprocess.run(command, check=True)
    else:
        with tempfile.TemporaryDirectory() as temporary:
            measure(Path(temporary), options.photos[0], options.decode_every)
