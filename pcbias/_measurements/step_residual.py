"""What Eq. 2 leaves out of a full-batch step, at the learning rate and at its halves."""

import functools
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pcbias._conditions.condition import Condition
from pcbias._measurements._cadence import Moment
from pcbias._measurements._declaration import measurement
from pcbias._measurements._probe import Columns, Probe, Stack
from pcbias._measurements.gradient_scale import above
from pcbias._store.meanings import number
from pcbias._store.schemas import per_step
from pcbias._theory.scope import follows_eq4_unlinearised

if TYPE_CHECKING:
    from torch import Tensor

_HALVINGS = 4
_FIRST_AND_LAST = 10**9  # More epochs than any run has.


@measurement(every=_FIRST_AND_LAST)
class StepResidual(Probe):
    """The steps are taken on a float64 copy of the weights, by autograd."""

    schema = per_step(
        "member, first or last step, and trial rate",
        number("rate", "The rate of a trial full-batch step: lr, or one of its halves"),
        number("change", "The norm of that step's change in the product of the layers"),
        number("residual", "The norm of what the first-order formula (Eq. 2) leaves out of it"),
    )

    @staticmethod
    def suits(condition: Condition) -> bool:
        return follows_eq4_unlinearised(condition)

    def read(self, moment: Moment, stack: Stack) -> Iterator[Columns]:
        import torch

        setup = self._setup
        x = setup.x["train"].double()
        layers = [weight.double().clone().requires_grad_() for weight in stack.layers()]
        with torch.enable_grad():
            compact = _product(layers[::-1])
            errors = compact @ x.T - setup.one_hot().T
            gradients = torch.autograd.grad(0.5 * errors.square().sum() / len(x), layers)
        layers, compact, errors = [w.detach() for w in layers], compact.detach(), errors.detach()
        predicted = _scaled_error(layers, errors @ x / len(x))
        for rate in (setup.condition.lr / 2**i for i in range(_HALVINGS)):
            stepped = [w - rate * g for w, g in zip(layers, gradients, strict=True)]
            change = _product(stepped[::-1]) - compact
            yield {
                "rate": rate,
                "change": change.norm(dim=(1, 2)),
                "residual": (change + rate * predicted).norm(dim=(1, 2)),
            }


def _product(factors: list["Tensor"]) -> "Tensor":
    return functools.reduce(operator.matmul, factors)


def _scaled_error(layers: list["Tensor"], error: "Tensor") -> "Tensor":
    """Σ_l A_l · Er · B_l, without forming any B_l."""
    total = error.new_zeros(error.shape)
    for i, s in enumerate(above(layers)):
        total += _product([s @ s.mT @ error, *(w.mT for w in layers[:i]), *layers[:i][::-1]])
    return total
