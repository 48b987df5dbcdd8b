"""What Eq. 2 leaves out of a full-batch step, at the learning rate and at its halves."""

import functools
import operator
from typing import TYPE_CHECKING

import pyarrow as pa

from pcbias._measurements._linear import above, in_theory
from pcbias._measurements._measurement import Measurement
from pcbias._measurements._probe import Probe
from pcbias._store.schemas import per_step

if TYPE_CHECKING:
    from torch import Tensor

    from pcbias._training.steps.learner import Learner

_HALVINGS = 4


class StepResidual(Probe):
    """The steps are taken on a float64 copy of the first and the last weights, by autograd."""

    schema = per_step(**dict.fromkeys(("rate", "change", "residual"), pa.float64()))

    def after_epoch(self, epoch: int, learner: "Learner") -> None:
        import torch

        setup = self._setup
        if epoch not in (0, setup.condition.epochs):
            return
        x = setup.x["train"].double()
        layers = [weight.double().clone().requires_grad_() for weight in learner.layers()]
        with torch.enable_grad():
            compact = _product(layers[::-1])
            errors = compact @ x.T - setup.one_hot().T
            gradients = torch.autograd.grad(0.5 * errors.square().sum() / len(x), layers)
        with torch.no_grad():
            predicted = _scaled_error(layers, errors @ x / len(x))
            for rate in (setup.condition.lr / 2**i for i in range(_HALVINGS)):
                stepped = [w - rate * g for w, g in zip(layers, gradients, strict=True)]
                change = _product(stepped[::-1]) - compact
                self._add(
                    step=epoch * setup.steps_per_epoch,
                    rate=rate,
                    change=change.norm(dim=(1, 2)),
                    residual=(change + rate * predicted).norm(dim=(1, 2)),
                )


def _product(factors: list["Tensor"]) -> "Tensor":
    return functools.reduce(operator.matmul, factors)


def _scaled_error(layers: list["Tensor"], error: "Tensor") -> "Tensor":
    """Σ_l A_l · Er · B_l, without forming any B_l."""
    total = error.new_zeros(error.shape)
    for i, s in enumerate(above(layers)):
        total += _product([s @ s.mT @ error, *(w.mT for w in layers[:i]), *layers[:i][::-1]])
    return total


MEASUREMENT = Measurement("step_residual", StepResidual, suits=in_theory)
