"""The optimisation loop: learning-rate schedule, checkpoints and resuming."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.optim import Optimizer

from reground.errors import InputError, ReGroundError
from reground.formats.files import atomic_write
from reground.training.muon import Muon
from reground.weights.devices import has_bfloat16

logger = logging.getLogger(__name__)

WARMUP_STEPS = 50
DECAY_SHARE = 0.4
CHECKPOINT_STEPS = 100

Parameters = Mapping[str, nn.Parameter]


@cache
def accelerator() -> Accelerator:
    """The processes that `accelerate launch` started, or this one alone. GPUs that have bfloat16 compute in it."""
    mixed = torch.cuda.is_available() and has_bfloat16(torch.device("cuda"))
    return Accelerator(mixed_precision="bf16" if mixed else "no")


class _Objective(nn.Module):
    """DistributedDataParallel averages gradients only if the loss is computed inside a module's `forward`."""

    def __init__(self, module: nn.Module, losses_at: Callable[[int], Mapping[str, Tensor]]) -> None:
        super().__init__()
        self.trained, self._losses_at = module, losses_at

    def forward(self, step: int) -> Mapping[str, Tensor]:
        return self._losses_at(step)


def fit(
    module: nn.Module,
    losses_at: Callable[[int], Mapping[str, Tensor]],
    *,
    steps: int,
    learning_rate: float,
    checkpoint: Path | None = None,
) -> None:
    """Minimise the sum of `losses_at(step)` over the parameters of `module` that require gradients.

    The run continues from `checkpoint` if that file exists. It repeats an uninterrupted run as long as
    `losses_at` draws its randomness from the step number.
    """
    trained = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
    # PyTorch chooses its faster `foreach` kernels on CUDA alone. They help a CPU too, and raise on MPS.
    foreach = all(parameter.is_cpu for parameter in trained.values()) or None
    optimizers = _optimizers(trained, learning_rate, foreach)
    first_step = _restore(checkpoint, trained, optimizers) if checkpoint and checkpoint.exists() else 0

    processes = accelerator()
    objective = processes.prepare_model(_Objective(module, losses_at), device_placement=False)
    history, started = [], time.perf_counter()
    for step in range(first_step, steps):
        losses = objective(step)
        module.zero_grad()
        processes.backward(torch.stack(list(losses.values())).sum())
        if not nn.utils.clip_grad_norm_(trained.values(), 1.0, foreach=foreach).isfinite():
            raise ReGroundError(f"The gradient is not finite at step {step}. Lower the learning rate.", "learning_rate")
        rate = learning_rate * min(1.0, (step + 1) / WARMUP_STEPS, (steps - step) / (DECAY_SHARE * steps))
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()

        history.append([loss.item() for loss in losses.values()])
        done = step + 1
        if (done % CHECKPOINT_STEPS == 0 or done == steps) and processes.is_main_process:
            means = zip(losses, torch.tensor(history).mean(0), strict=True)
            report = ", ".join(f"{name} {mean:.4f}" for name, mean in means)
            logger.info("step %d of %d, %.0f s: %s", done, steps, time.perf_counter() - started, report)
            history.clear()
            if checkpoint:
                _save(checkpoint, done, trained, optimizers)


def _save(checkpoint: Path, step: int, trained: Parameters, optimizers: Sequence[Optimizer]) -> None:
    state = {"step": step, "parameters": trained, "optimizers": [optimizer.state_dict() for optimizer in optimizers]}
    try:
        with atomic_write(checkpoint, overwrite=True) as file:
            torch.save(state, file)
    except (OSError, RuntimeError) as error:
        # When a write fails, closing PyTorch's archive raises a RuntimeError over the OSError.
        cause = error if isinstance(error, OSError) else error.__context__
        raise ReGroundError(
            f"Cannot save {checkpoint} at step {step}: {getattr(cause, 'strerror', None) or error}. "
            "Make room on that disk, and run again to resume from the last checkpoint."
        ) from error


def _restore(checkpoint: Path, trained: Parameters, optimizers: Sequence[Optimizer]) -> int:
    """Load a checkpoint in place, and return its step."""
    try:
        saved = torch.load(checkpoint, weights_only=True, map_location="cpu")
        with torch.no_grad():
            for name, parameter in trained.items():
                parameter.copy_(saved["parameters"][name])
        for optimizer, state in zip(optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        return saved["step"]
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a damaged archive or pickle can raise almost anything
        raise InputError(
            f"Cannot resume from {checkpoint}: it is damaged or cut short. Delete it to train from the start."
        ) from error


def _optimizers(parameters: Parameters, learning_rate: float, foreach: bool | None) -> list[Optimizer]:
    """Muon for hidden matrices. AdamW for vectors, look-up tables and the thin first and last layers."""
    matrices, rest = list[Tensor](), list[Tensor]()
    for name, parameter in parameters.items():
        hidden = parameter.ndim >= 2 and min(parameter.shape[:2]) >= 8 and "embeddings" not in name
        (matrices if hidden else rest).append(parameter)
    return [
        Muon(matrices, learning_rate),
        torch.optim.AdamW([{"params": rest}], learning_rate, betas=(0.9, 0.99), weight_decay=0.0, foreach=foreach),
    ]
