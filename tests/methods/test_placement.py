"""With the grounding layers off, each method moves figures into their boxes on `shapes`."""

import numpy as np
import pytest
from support import UNET_METHODS

from reground import Region, Scene, Settings
from reground.backbones.maps import coarsest_layers
from reground.engine.loop import sample
from reground.shapes.world import COLOURS
from reground.spec.boxes import in_pixels

CORNERS = [(0.05, 0.05, 0.45, 0.45), (0.55, 0.05, 0.95, 0.45), (0.55, 0.55, 0.95, 0.95), (0.05, 0.55, 0.45, 0.95)]
SCENES = [
    Scene(
        prompt="a red circle and a blue square on snow",
        regions=[Region(phrase="red circle", box=CORNERS[at]), Region(phrase="blue square", box=CORNERS[at - 2])],
    )
    for at in range(4)
]


def share_inside(pipeline, methods):
    """The mean share of a region's colour that lies in its box. A box is a sixth of the image."""
    shares = []
    for result in pipeline.stream(SCENES, seed=0, gamma=0, sampler="ddim", steps=20, methods=methods):
        for region in result.scene.regions:
            x0, y0, x1, y1 = map(round, in_pixels(region.box, result.image.size))
            ink = np.abs(np.subtract(result.image, COLOURS[region.phrase.split()[0]])).max(-1) < 50
            shares.append(ink[y0:y1, x0:x1].sum() / max(1, ink.sum()))
    return np.mean(shares)


@pytest.fixture(scope="module")
def by_chance(shapes):
    return share_inside(shapes, [])


@pytest.mark.parametrize("method", [name for name in UNET_METHODS if name != "attend-and-excite"])
def test_a_method_moves_figures_into_their_boxes(shapes, by_chance, method):
    assert share_inside(shapes, [method]) > 1.5 * by_chance


def test_attend_and_excite_takes_no_boxes_but_strengthens_the_weakest_phrase(shapes):
    [method] = shapes.prepare(SCENES[0], Settings(methods=["attend-and-excite"])).methods
    layers = coarsest_layers(shapes.model.traits.layers)

    def weakest_peaks(methods):
        job, seen = shapes.prepare(SCENES[0], Settings(seed=0, steps=4, gamma=0, sampler="ddim", methods=methods)), []

        def watch(moment):
            [maps] = moment.denoiser.observe(moment.latents, moment.step, [0], layers, ["cross"])
            seen.append(1 - method.shortfall(maps, job.layout))

        sample(shapes.model, [job], [watch])
        return seen

    assert weakest_peaks([method])[1] > 1.2 * weakest_peaks([])[1]
