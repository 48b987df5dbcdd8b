"""The quantities of Eqs. 2 to 5, measured on dense linear networks as they train.

With S_l the product of the layers above layer l and P_l of those below it, the gradient scale
matrices are A_l = S_l S_lᵀ and B_l = P_lᵀ P_l.
"""

import functools
import itertools

import torch
from torch import Tensor

from pcbias._theory.scales import scales
from pcbias._training.measure.base import Measure, Setup
from pcbias._training.steps.learner import Learner

_HALVINGS = 4
_EVOLUTION_PCS = 100


def _above(layers: list[Tensor]) -> list[Tensor]:
    """S_1 to S_L, each [M, K, width]."""
    members, classes, _ = layers[-1].shape
    identity = torch.eye(classes, dtype=layers[0].dtype, device=layers[0].device)
    start = identity.expand(members, -1, -1)
    return list(itertools.accumulate(layers[:0:-1], torch.bmm, initial=start))[::-1]


def _product(layers: list[Tensor]) -> Tensor:
    return functools.reduce(torch.bmm, reversed(layers))


class GradientScale(Measure):
    """For A_l and B_l: the diagonal's mean and spread, and the root mean square of the rest."""

    def after_step(self, step: int, learner: Learner) -> None:
        if not self._due(step):
            return
        layers = learner.layers()
        below = [None, *itertools.accumulate(layers[:-1], lambda p, w: torch.bmm(w, p))]
        one = layers[0].new_ones(len(layers[0]), dtype=torch.float64)
        for layer, (s, p) in enumerate(zip(_above(layers), below, strict=True), 1):
            a, b = _entries(s), (one, 0 * one, 0 * one) if p is None else _entries(p.mT)
            names = (f"{m}_{part}" for m in "ab" for part in ("mean", "diagonal", "off_diagonal"))
            self._add(step=step, layer=layer, **dict(zip(names, (*a, *b), strict=True)))


def _entries(factor: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of factor · factorᵀ, which has the same squared norm as the smaller factorᵀ · factor."""
    size = factor.shape[1]
    diagonal = factor.square().sum(2).double()
    gram = factor.mT @ factor if size > factor.shape[2] else factor @ factor.mT
    off = gram.double().square().sum((1, 2)) - diagonal.square().sum(1)
    mean_square = off.clamp(min=0) / max(size * (size - 1), 1)
    return diagonal.mean(1), diagonal.std(1, correction=0), mean_square.sqrt()


class StepResidual(Measure):
    """What Eq. 2 leaves out of a full-batch step, at the learning rate and at its halves.

    The steps are taken on a float64 copy of the first and the last weights, by autograd.
    """

    def after_epoch(self, epoch: int, learner: Learner) -> None:
        setup = self._setup
        if epoch not in (0, setup.condition.epochs):
            return
        x = setup.x["train"].double()
        targets = torch.nn.functional.one_hot(setup.y["train"], setup.data.classes).T.double()
        layers = [weight.double().clone().requires_grad_() for weight in learner.layers()]
        with torch.enable_grad():
            compact = _product(layers)
            errors = compact @ x.T - targets
            gradients = torch.autograd.grad(0.5 * errors.square().sum() / len(x), layers)
        with torch.no_grad():
            predicted = _scaled_error(layers, errors @ x / len(x))
            for rate in (setup.condition.lr / 2**i for i in range(_HALVINGS)):
                stepped = [w - rate * g for w, g in zip(layers, gradients, strict=True)]
                change = _product(stepped) - compact
                self._add(
                    step=epoch * setup.steps_per_epoch,
                    rate=rate,
                    change=change.norm(dim=(1, 2)),
                    residual=(change + rate * predicted).norm(dim=(1, 2)),
                )


def _scaled_error(layers: list[Tensor], error: Tensor) -> Tensor:
    """Σ_l A_l · Er · B_l, without forming any B_l."""
    total = torch.zeros_like(error)
    for i, s in enumerate(_above(layers)):
        term = functools.reduce(torch.bmm, (w.mT for w in layers[:i]), s @ s.mT @ error)
        total += functools.reduce(torch.bmm, layers[:i][::-1], term)
    return total


class Evolution(Measure):
    """The weights along the top PCs, beside what Eqs. 4 and 5 make of the same start.

    Both are w_j ← w_j - μ A (d_j w_j - m_j). Eq. 4 takes A as Σ α_l β_l · I throughout, and Eq. 5
    takes the network's own Σ β_l A_l at each step.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert setup.data.basis is not None
        self._basis = setup.on_device(setup.data.basis[:_EVOLUTION_PCS])
        along = torch.cat([x.double() @ self._basis.T for x in setup.x["train"].split(2048)])
        targets = torch.nn.functional.one_hot(setup.y["train"], setup.data.classes).double()
        self._d, self._m = along.square().mean(0), targets.T @ along / len(along)
        self._scales = scales(setup.condition, self._basis.shape[1], setup.data.classes)

    def after_step(self, step: int, learner: Learner) -> None:
        if step == 0:
            self._carried = dict.fromkeys(("eq4", "eq5"), self._weights(learner))
        eq4, eq5 = self._carried["eq4"], self._carried["eq5"]
        if self._due(step):
            self._add(step=step, weights=self._weights(learner), eq4=eq4, eq5=eq5)
        terms = zip(self._scales.beta, _above(learner.layers()), strict=True)
        a = torch.stack([float(beta) * s @ s.mT for beta, s in terms]).sum(0).double()
        lr = self._setup.condition.lr_at(step)
        self._carried = {
            "eq4": eq4 - lr * self._scales.gain * (self._d * eq4 - self._m),
            "eq5": eq5 - lr * a @ (self._d * eq5 - self._m),
        }

    def _weights(self, learner: Learner) -> Tensor:
        return learner.compact().double() @ self._basis.T
