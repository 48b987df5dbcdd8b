"""One linear network's order of learning in closed form, from Hacohen and Weinshall's Eq. 4.

Under Eq. 4 the weights on PC j keep a share λ_j^s of their distance from the optimum after s steps.
They start Gaussian, so each logit is Gaussian at every epoch, independently and with one variance
for all classes. An example's chance of being right is then a one-dimensional integral, and its
accessibility is the mean of that over the epochs.

Cross-entropy is linearised at the origin, where it is the squared loss with 1/K of the curvature.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, roots_hermitenorm

from pcbias._base.errors import InputError
from pcbias._conditions.condition import Condition
from pcbias._data.prepare import Preparer
from pcbias._data.spectrum import chunk_rows
from pcbias._theory.scales import scales
from pcbias._theory.scope import is_softmax

CONVERGED = 0.1  # A PC has converged once this share of its distance from the optimum is left.
_NODES = 32  # Of the Gauss–Hermite quadrature.
_MOST_DECAYS = 1000  # Of the learning rate, after which a PC is taken never to converge.


@dataclass(frozen=True, eq=False)
class ClosedForm:
    accessibility: dict[str, np.ndarray]  # By split.
    eigenvalues: np.ndarray
    epochs_to_converge: np.ndarray  # Infinite if the learning rate decays away first.
    remaining: np.ndarray  # The share of the initial distance that is left after the last epoch.
    overshooting: int  # PCs whose step is too long for the linearised loss.


def closed_form(condition: Condition, preparer: Preparer) -> ClosedForm:
    """For a condition that passes `scope.follows_eq4`."""
    data, spectrum = preparer.prepare(condition), preparer.inputs(condition).uncentred()
    n, q = data.x_train.shape
    start, d = scales(condition, q, data.classes), spectrum.eigenvalues
    softmax = is_softmax(condition)
    curvature = d / data.classes if softmax else d
    rates = start.gain * curvature
    if not softmax and condition.lr * rates.max() >= 2:
        raise InputError(
            f"Under the squared loss, lr={condition.lr:g} diverges along the top PC. "
            f"Use an lr below {2 / rates.max():.3g}."
        )
    per_epoch = math.ceil(n / condition.batch_size)
    descent = _Descent(condition, rates, per_epoch, saturates=softmax)
    remaining = np.stack([descent.left(e * per_epoch) for e in range(1, condition.epochs + 1)])

    targets = np.eye(data.classes)[data.y_train] - softmax / data.classes
    optimum = targets.T @ data.x_train @ spectrum.directions.T / n / curvature  # [K, PCs]

    def accessibility(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        x = x.astype(np.float64)
        along = x @ spectrum.directions.T
        squares = along**2
        untrained = np.maximum((x**2).sum(axis=1) - squares.sum(axis=1), 0)  # Outside the span.
        total = np.zeros(len(x))
        for left in remaining:
            noise = np.sqrt(start.variance * (squares @ left**2 + untrained))
            total += _chance(along @ (optimum * (1 - left)).T, noise, y)
        return total / len(remaining)

    splits = {"train": (data.x_train, data.y_train), "test": (data.x_test, data.y_test)}
    size = chunk_rows(data.x_train)
    scores = {
        split: np.concatenate(
            [accessibility(x[i : i + size], y[i : i + size]) for i in range(0, len(x), size)]
        )
        for split, (x, y) in splits.items()
    }
    overshooting = int((condition.lr * rates > 1).sum()) if softmax else 0
    epochs = descent.steps_to(CONVERGED) / per_epoch
    return ClosedForm(scores, d, epochs, np.abs(remaining[-1]), overshooting)


@dataclass(frozen=True, eq=False)
class _Descent:
    """Eq. 4's factors under the condition's schedule of learning rates."""

    condition: Condition
    rates: np.ndarray
    per_epoch: int
    saturates: bool  # A softmax can't overshoot without bound, so such a PC settles in one step.

    def left(self, steps: int) -> np.ndarray:
        """The share of each PC's distance from the optimum that is left after these steps."""
        every = self.condition.lr_decay_every if self.condition.lr_decay != 1 else steps
        spans = range(0, steps, every)
        return np.prod([self._factor(s) ** min(every, steps - s) for s in spans], axis=0)

    def steps_to(self, share: float) -> np.ndarray:
        c = self.condition
        span = c.lr_decay_every if c.lr_decay != 1 else math.inf
        steps, to_go = np.full(len(self.rates), np.inf), np.full(len(self.rates), -np.log(share))
        for i in range(_MOST_DECAYS if c.lr_decay != 1 else 1):
            with np.errstate(divide="ignore", invalid="ignore"):
                pace = np.abs(np.log(np.abs(self._factor(i * c.lr_decay_every))))
                needed = np.maximum(np.ceil(to_go / pace), 1)
                arrived = np.isinf(steps) & (needed <= span)
                steps[arrived] = i * c.lr_decay_every + needed[arrived]
                to_go -= span * pace
        return steps

    def _factor(self, step: int) -> np.ndarray:
        factor = 1 - self.condition.lr_at(step, self.condition.epochs * self.per_epoch) * self.rates
        return np.maximum(factor, 0) if self.saturates else factor


def _chance(means: np.ndarray, noise: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The chance that the label's logit is the largest. Each is its mean [n, K] plus noise."""
    own = np.arange(len(y)), y
    leads = (means[own][:, None] - means) / np.maximum(noise, 1e-150)[:, None]
    leads[own] = np.inf
    if means.shape[1] == 2:
        return ndtr(leads.min(axis=1) / math.sqrt(2))
    nodes, weights = roots_hermitenorm(_NODES)
    chances = np.stack([ndtr(leads + node).prod(axis=1) for node in nodes], axis=1)
    return chances @ weights / weights.sum()
