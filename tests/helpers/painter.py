"""Stands in for sampling where a test is about what happens to the images. Verification is real."""

from dataclasses import replace

from PIL import Image

from reground import Pipeline, Result
from reground.shapes.world import COLOURS, silhouette
from reground.spec import rasters
from reground.verification.checking import check_image


class Painter:
    """Draws each region's shape exactly. `extras` maps a seed to more (shape, box) pairs, and `fails` lists seeds."""

    def __init__(self, monkeypatch):
        self.seeds, self.extras, self.fails = [], {}, set()
        monkeypatch.setattr(Pipeline, "run", lambda pipeline, jobs, **_: [self._paint(pipeline, job) for job in jobs])

    def _paint(self, pipeline, job):
        scene = job.scene
        self.seeds.append(job.seed)
        image = rasters.decode(scene.source_image) if scene.source_image else Image.new("RGB", (128, 128), "white")
        figures = [
            (region.phrase.split()[-1], box)
            for region, box in zip(scene.regions, scene.boxes, strict=True)
            if region.action == "draw" and job.seed not in self.fails
        ]
        for shape, box in figures + self.extras.get(job.seed, []):
            image.paste(COLOURS["red"], mask=silhouette(shape, box, image.size))
        result = Result(image, scene, job.settings, job.seed, pipeline.model.source)
        report = check_image(image, scene, pipeline.detector, job.settings) if job.settings.verify else None
        return replace(result, verification=report)
