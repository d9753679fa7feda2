import pytest
import torch
import torch.nn.functional as F
from diffusers.models.upsampling import Upsample2D
from support import FIGURES

from reground.backbones.upsampling import upsample


@pytest.mark.parametrize("size", [None, (10, 14), (9, 13)])
@pytest.mark.parametrize("channels", [6, 80])
def test_values_and_gradients_are_those_of_diffusers_layer(size, channels):
    torch.manual_seed(0)
    layer, x = Upsample2D(channels, use_conv=True, out_channels=4), torch.randn(2, channels, 5, 7, requires_grad=True)
    ours, theirs = upsample(layer, x, size), layer(x, size)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(side.square().sum(), x) for side in (ours, theirs)))


def test_neither_the_u_net_nor_the_decoder_builds_a_repeated_picture(shapes, monkeypatch):
    monkeypatch.setattr(F, "interpolate", None)
    assert shapes(FIGURES, seed=0, width=192, height=192, verify=True).verification.passed
