"""Fused attention. In bfloat16 on a CPU, OpenVINO's is about twice as fast as PyTorch's.

Only this one operation goes to OpenVINO. It has no weights, so nothing is copied, converted or cached on disk.
"""

import sys
import threading
from functools import cache, lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

LEAST_PAIRS = 2**18  # of queries and keys in a head; less does not pay for the call

_lock = threading.Lock()  # a compiled model has one request


def fused_attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Each is (batch, heads, tokens, head width). `mask`, of the same type, is added to the logits."""
    parts = (queries, keys, values) if mask is None else (queries, keys, values, mask)
    suited = queries.is_cpu and queries.dtype == torch.bfloat16 and queries.shape[2] * keys.shape[2] >= LEAST_PAIRS
    if not suited or any(part.requires_grad for part in parts) or not (openvino := _openvino()):
        return F.scaled_dot_product_attention(*parts)
    request = _compiled(tuple(part.shape for part in parts), torch.get_num_threads())
    read = queries.new_empty(queries.shape)
    # NumPy has no bfloat16, so the memory is shared under another type of that size.
    *inputs, output = (
        openvino.Tensor(part.contiguous().view(torch.float16).numpy(), list(part.shape), openvino.Type.bf16)
        for part in (*parts, read)
    )
    with _lock:
        request.set_output_tensor(output)
        request.infer(inputs, share_inputs=True, share_outputs=True)
    return read


@cache
def _openvino() -> Any:
    """None where it is not installed or would not be faster."""
    if not torch.cpu._is_avx512_bf16_supported():
        return None
    # Importing OpenVINO sends usage statistics, unless this package of its own cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        import openvino
        import openvino.opset13
    except ImportError:
        return None
    return openvino


@lru_cache(32)
def _compiled(shapes: tuple[torch.Size, ...], threads: int) -> Any:
    openvino = _openvino()
    inputs = [openvino.opset13.parameter(list(shape), openvino.Type.bf16) for shape in shapes]
    model = openvino.Model([openvino.opset13.scaled_dot_product_attention(*inputs)], inputs)
    options = {"INFERENCE_PRECISION_HINT": "bf16", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    return (
        openvino.Core().compile_model(model, "CPU", options | {"ENABLE_HYPER_THREADING": True}).create_infer_request()
    )
