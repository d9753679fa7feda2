"""Muon: momentum whose update is orthogonalised (Jordan et al., 2024).

PyTorch's version takes no convolutions and works in bfloat16, which many CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of a stack of matrices towards 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """Updates are scaled to AdamW's size, so that both can share a learning rate."""

    def __init__(self, matrices: Iterable[Tensor], lr: float, momentum: float = 0.95) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices = group["params"]
            gradient = torch.stack([(torch.zeros_like(m) if m.grad is None else m.grad).flatten(1) for m in matrices])
            velocity = self.state[matrices[0]].setdefault("velocity", torch.zeros_like(gradient))
            velocity.lerp_(gradient, 1 - group["momentum"])
            updates = orthogonalise(gradient.lerp(velocity, group["momentum"]))
            size = group["lr"] * 0.2 * max(gradient.shape[1:]) ** 0.5
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.sub_(update.reshape(matrix.shape), alpha=size)
