"""The optimisation loop: learning-rate schedule, checkpoints and resuming."""

import logging
import time
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import Tensor, nn

from reground.errors import ReGroundError
from reground.formats.files import atomic_write
from reground.training.muon import Muon

logger = logging.getLogger(__name__)

WARMUP_STEPS = 50
DECAY_SHARE = 0.4
CHECKPOINT_STEPS = 100


@cache
def accelerator() -> Accelerator:
    """The processes that `accelerate launch` started, or this one alone. GPUs that can do so compute in bfloat16."""
    return Accelerator(mixed_precision="bf16" if torch.cuda.is_available() and torch.cuda.is_bf16_supported() else "no")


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
    optimizers = _optimizers(trained, learning_rate)
    first_step = 0
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True, map_location="cpu")
        first_step = saved["step"]
        module.load_state_dict(module.state_dict() | saved["parameters"])
        for optimizer, state in zip(optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)

    processes = accelerator()
    objective = processes.prepare_model(_Objective(module, losses_at), device_placement=False)
    history, started = [], time.perf_counter()
    for step in range(first_step, steps):
        losses = objective(step)
        module.zero_grad()
        processes.backward(torch.stack(list(losses.values())).sum())
        if not nn.utils.clip_grad_norm_(trained.values(), 1.0, foreach=True).isfinite():
            raise ReGroundError(f"The gradient is not finite at step {step}. Lower the learning rate.")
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
                states = [optimizer.state_dict() for optimizer in optimizers]
                with atomic_write(checkpoint, overwrite=True) as file:
                    torch.save({"step": done, "parameters": trained, "optimizers": states}, file)


def _optimizers(parameters: Mapping[str, nn.Parameter], learning_rate: float) -> list[torch.optim.Optimizer]:
    """Muon for hidden matrices. AdamW for vectors, look-up tables and the thin first and last layers."""
    matrices, rest = list[Tensor](), list[Tensor]()
    for name, parameter in parameters.items():
        hidden = parameter.ndim >= 2 and min(parameter.shape[:2]) >= 8 and "embeddings" not in name
        (matrices if hidden else rest).append(parameter)
    return [
        Muon(matrices, learning_rate),
        torch.optim.AdamW([{"params": rest}], learning_rate, betas=(0.9, 0.99), weight_decay=0.0, foreach=True),
    ]
