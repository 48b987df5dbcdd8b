"""Stochastic gradient descent, as in `torch.optim.SGD`."""

from typing import TYPE_CHECKING

from pcbias._conditions.rules import BELOW_ONE, Setting
from pcbias._training.optimisers import optimiser

if TYPE_CHECKING:
    from torch import Tensor


@optimiser(
    settings={"momentum": Setting(0.0, BELOW_ONE, "SGD's momentum")},
    slots=lambda c: int(c.momentum > 0),
    elementwise=True,
    descends=True,
)
def sgd(
    gradients: list["Tensor"],
    parameters: list["Tensor"],
    memory: list[list["Tensor"]],
    lr: float,
    decay: float,
    *,
    momentum: float,
) -> None:
    import torch

    # On a GPU, each of these is one launch for all the layers.
    if decay:
        gradients = list(torch._foreach_add(gradients, parameters, alpha=decay))
    for velocities in memory:
        torch._foreach_mul_(velocities, momentum)
        torch._foreach_add_(velocities, gradients)
        gradients = velocities
    torch._foreach_add_(parameters, gradients, alpha=-lr)
