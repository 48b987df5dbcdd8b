"""Stochastic gradient descent, as in `torch.optim.SGD`."""

from typing import TYPE_CHECKING

from pcbias._conditions.rules import BELOW_ONE, Setting
from pcbias._training.optimisers import Rate, optimiser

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
    lr: Rate,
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
    if not isinstance(lr, torch.Tensor):
        torch._foreach_add_(parameters, gradients, alpha=-lr)
    elif len(parameters) == 1:  # A stack of dense layers is large, and this copies nothing.
        parameters[0].addcmul_(gradients[0], lr, value=-1)
    else:
        torch._foreach_sub_(parameters, torch._foreach_mul(gradients, lr))
