"""Sharpness-aware minimisation (SAM) steps from a nearby worse point. Does it change the order?

Run `python examples/own_optimiser.py`. Add `--set sam.rho=0.02,0.5` for other radii.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

import pcbias


class Sam(torch.optim.Optimizer):
    def __init__(self, parameters: Any, lr: float, rho: float) -> None:
        super().__init__(parameters, {"lr": lr, "rho": rho})

    @torch.no_grad()
    def step(self, closure: Callable[[], torch.Tensor]) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        closure()  # It computes the batch's loss, and leaves the gradients in `.grad`.
        norm = torch.cat([p.grad.flatten() for p in group["params"]]).norm()
        moves = [group["rho"] * p.grad / (norm + 1e-12) for p in group["params"]]
        for p, move in zip(group["params"], moves, strict=True):
            p += move
        closure()
        for p, move in zip(group["params"], moves, strict=True):
            p -= move + group["lr"] * p.grad


@pcbias.optimizer
def sam(network: nn.Module, lr: float, *, rho: float = 0.05) -> torch.optim.Optimizer:
    return Sam(network.parameters(), lr, rho)


sweep = pcbias.Sweep(
    "sam",
    quick=pcbias.Grid(
        dataset="digits",
        model="mlp",
        optimizer=["sgd", sam(rho=[0.05, 0.5])],
        width=64,
        lr=0.05,
        epochs=10,
        members=6,
    ),
)

if __name__ == "__main__":
    sweep.main()
