import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

from reground.backbones import kernels

pytestmark = pytest.mark.skipif(not kernels._openvino(), reason="needs OpenVINO and a CPU with AVX512-BF16")


def parts(batch=2, seed=0):
    """Laid out as the block has them: tokens before heads, and more keys than queries."""
    generator = torch.Generator().manual_seed(seed)
    return [
        torch.randn(batch, count, 3, 40, generator=generator).bfloat16().transpose(1, 2) for count in (600, 630, 630)
    ]


def test_large_attention_leaves_pytorch_and_agrees_with_float32(monkeypatch):
    inputs = [parts(), parts(seed=1), parts(batch=1)]
    exact = [F.scaled_dot_product_attention(*(part.float() for part in own)) for own in inputs]
    monkeypatch.setattr(F, "scaled_dot_product_attention", None)
    reads = [
        kernels.fused_attention(*own) for own in inputs
    ]  # all at once: a later call must not change an earlier one
    for read, expected in zip(reads, exact, strict=True):
        assert (read - expected).abs().mean() < 0.01 * expected.abs().mean()


def test_gradients_still_flow():
    queries, keys, values = parts()
    kernels.fused_attention(queries, keys, values.requires_grad_()).sum().backward()
    assert values.grad.any()


def test_openvinos_telemetry_is_never_loaded():
    code = """import sys
from reground.backbones.kernels import _openvino
assert _openvino() and not [name for name, module in sys.modules.items() if module and "openvino_telemetry" in name]"""
    subprocess.run([sys.executable, "-c", code], check=True)
