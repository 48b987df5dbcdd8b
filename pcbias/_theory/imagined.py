"""Imagined networks: a cheap simulation of training, with no layers and no batches.

An imagined network is a random initialisation of the compact matrix W, written along the PCs. The
true loss drives it in long steps of up to an epoch. Each step would be exact for a quadratic loss
whose curvature is the spectrum.

Depth changes only how fast W moves, which `Mobility` gives. docs/reference/forecasts.md derives it.

Shapes: M networks, C = the classes (less one, under cross-entropy), P PCs, n examples.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pcbias._conditions.condition import Condition
from pcbias._data.spectrum import log_spaced
from pcbias._theory.scales import initial_variance, scales
from pcbias._theory.scope import class_basis, is_softmax

_FIRST_EPOCH = (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)  # The layers rebalance early, and fast.
_HALVED_EPOCHS = 10  # These take two steps each, and later ones one.
_MOST_RECORDS = 30  # Of the epochs' ends. The first epoch is also read at steps 1, 2, 4 and so on.
_WEAR_POINTS = 1000  # The upper layers' progress is interpolated between this many points.


@dataclass(frozen=True)
class Mobility:
    """The factor on the learning rate: `a + even` in any direction, and `a + balance` more along W.

    The upper layers' own gain `a` follows from the size of W, since `a·(a + balance)` stays
    `coupling·|W|²` for a row of it. `even` is the layers above the first, which see the inputs only
    through the widths below them, and so wear out.
    """

    even: float
    balance: float = 0.0
    coupling: float = 0.0
    layers: tuple[tuple[float, int], ...] = ()  # Each one's part of `even`, and its inputs.

    @classmethod
    def of(cls, condition: Condition, inputs: int, classes: int) -> "Mobility":
        if condition.depth == 1:
            return cls(1.0)
        start = scales(condition, inputs, classes)
        gains, hidden = (start.alpha * start.beta)[1:], np.array(condition.hidden)
        first = initial_variance(condition, inputs, hidden[0], True, False)
        coupling = float(gains @ np.cumsum(1 / hidden)) / first
        balance = coupling * inputs * first - start.alpha[0]
        return cls(float(gains.sum()), balance, coupling, tuple(zip(gains, hidden, strict=True)))

    def wear(self, spectrum: np.ndarray) -> Callable[[float, float], "Mobility"]:
        """The mean mobility between two times, which are sums of rate times curvature.

        m random features fit what a ridge regression with at most m degrees of freedom does. Its
        progress τ follows from the time t: τ = t · Σ gain · Π (1 − freedom(τ) / m).
        """
        if not self.layers or not spectrum.any():
            return lambda start, end: self
        gains, widths = np.transpose(self.layers)
        progress = np.geomspace(1e-9, 1e9, _WEAR_POINTS) / spectrum.sum()
        freedom = np.array([(1 - 1 / (1 + tau * spectrum)).sum() for tau in progress])
        room = np.cumprod(np.maximum(1 - freedom[:, None] / widths, 1e-12), axis=1)
        times = progress / (room @ gains)

        def between(start: float, end: float) -> Mobility:
            before, after = np.interp([start, end], times, progress)
            return replace(self, even=(after - before) / (end - start)) if end > start else self

        return between

    def at(self, squared_row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each network, the gain in any direction, and the further gain along its rows."""
        root = np.sqrt(self.balance**2 + 4 * self.coupling * squared_row)
        return self.even + (root - self.balance) / 2, (root + self.balance) / 2


@dataclass(frozen=True, eq=False)
class Problem:
    """Features [n, P] are uncorrelated over the training rows, which come first."""

    features: np.ndarray
    labels: np.ndarray  # [n]
    training: int
    classes: int


@dataclass(frozen=True, eq=False)
class Imagined:
    accessibility: np.ndarray  # [M, n]
    correct: np.ndarray  # [M, n], after the last epoch.
    records: dict[int, np.ndarray]  # By step: the training examples that are right, [M, training].


def follow(
    c: Condition,
    problem: Problem,
    weights: np.ndarray,
    mobility: Mobility,
    rng: np.random.Generator,
    offsets: np.ndarray | None = None,
) -> Imagined:
    """Simulate training from weights [M, C, P]. `offsets` [M, C, n] are added to the logits."""
    x, n = problem.features, problem.training
    softmax, basis = is_softmax(c), class_basis(c, problem.classes).astype("f4")
    spectrum = np.einsum("np,np->p", x[:n], x[:n]) / n
    targets = np.eye(problem.classes, dtype="f4")[:, problem.labels]
    per_epoch, w = math.ceil(n / c.batch_size), weights.astype("f4")

    def logits_of(weights: np.ndarray) -> np.ndarray:
        found = (weights.reshape(-1, x.shape[1]) @ x.T).reshape(*weights.shape[:2], -1)
        return basis.T @ (found if offsets is None else found + offsets)

    def right(logits: np.ndarray) -> np.ndarray:
        return (logits * targets).sum(axis=1) > np.where(targets, -np.inf, logits).max(axis=1)

    def after(time: float) -> np.ndarray:
        """The weights after a step of this length, from the latest weights and gradient."""
        moved = worn(clock, clock + time * float(curvature.mean()))
        return w + _step(w, gradient, curvature[:, None] * spectrum, moved, time)

    def shaken(weights: np.ndarray, share: float | None, rng: np.random.Generator) -> np.ndarray:
        """With the batches' noise, after a share of the first epoch or else at an epoch's end."""
        gain = mobility.at(_squared_row(weights))[0][:, None]
        noise = (errors**2).mean(axis=(1, 2)) / curvature / c.batch_size
        left = _uncancelled(sum(rates) * gain * curvature[:, None] * spectrum, share)
        rate = rates[-1 if share is None else round(share * per_epoch) - 1]
        spread = np.sqrt(rate * gain * noise[:, None] / 2 * np.maximum(left, 0))
        return weights + (spread[:, None] * rng.standard_normal(w.shape, "f4")).astype("f4")

    logits, total = logits_of(w), np.zeros((len(w), len(x)))
    records, recorded = {0: right(logits)[:, :n]}, log_spaced(c.epochs, _MOST_RECORDS)
    early = [2**i for i in range((per_epoch - 1).bit_length())]
    (aside,) = rng.spawn(1)  # Reading within the first epoch leaves the other draws as they are.
    worn, clock = mobility.wear(spectrum.astype(np.float64)), 0.0
    for epoch in range(c.epochs):
        rates = [
            c.lr_at(epoch * per_epoch + s, c.epochs * per_epoch) / (1 - c.momentum)
            for s in range(per_epoch)
        ]
        for start, end in itertools.pairwise(_marks(epoch)):
            errors, curvature = _errors(logits[:, :, :n], targets[:, :n], softmax)
            errors = basis @ errors
            gradient = (errors.reshape(-1, n) @ x[:n] / n).reshape(w.shape)
            while early and early[0] <= end * per_epoch:
                share = (step := early.pop(0)) / per_epoch
                reached = after((share - start) * sum(rates))
                records[step] = right(logits_of(shaken(reached, share, aside)))[:, :n]
            time = (end - start) * sum(rates)
            w = after(time)
            logits, clock = logits_of(w), clock + time * float(curvature.mean())
        correct = right(logits_of(shaken(w, None, rng)) if per_epoch > 1 else logits)
        total += correct
        if epoch + 1 in recorded:
            records[(epoch + 1) * per_epoch] = correct[:, :n]
    return Imagined(total / c.epochs, correct, records)


def _marks(epoch: int) -> tuple[float, ...]:
    """Where the epoch's steps start and end, as shares of the epoch."""
    return _FIRST_EPOCH if epoch == 0 else (0, 0.5, 1) if epoch < _HALVED_EPOCHS else (0, 1)


def _uncancelled(pace: np.ndarray, share: float | None) -> np.ndarray:
    """The variance that shuffled batches leave on a PC, as a share of what independent ones would.

    `pace` is the PC's rate of decay per epoch. An epoch's noise sums to zero, so by its end only
    the fastest PCs have any left. After a `share` of the first epoch, less of it has cancelled.
    """
    if share is None:
        return 1 - np.tanh(pace / 2 + 1e-6) / (pace / 2 + 1e-6)
    return -np.expm1(-2 * pace * share) - 2 * np.expm1(-pace * share) ** 2 / (pace + 1e-12)


def _errors(
    logits: np.ndarray, targets: np.ndarray, softmax: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The loss's gradient in the logits, and each network's mean curvature there."""
    if not softmax:
        return logits - targets, np.ones(len(logits))
    p = np.exp(logits - logits.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    classes = len(targets)
    curvature = (1 - (p * p).sum(axis=1)).mean(axis=1) / (classes - 1)
    # The floor keeps a long step stable, when the few examples that are left have large inputs.
    return p - targets, np.maximum(curvature, 0.5 / classes)


def _squared_row(w: np.ndarray) -> np.ndarray:
    return np.einsum("mcp,mcp->m", w, w, dtype=np.float64) / w.shape[1]


def _step(
    w: np.ndarray, gradient: np.ndarray, curvature: np.ndarray, mobility: Mobility, time: float
) -> np.ndarray:
    """Solves δ = −time · (gradient + ψ · curvature · δ) · (gain + further · VᵀV).

    V spans the rows of w. With this ψ, and no further gain, it is the exponential's step.
    """
    gain, further = (time * each[:, None] for each in mobility.at(_squared_row(w)))
    z = np.maximum(gain * curvature, 1e-6)
    damping = (curvature * (-1 / np.expm1(-z) - 1 / z))[:, None]
    inverse = 1 / (1 + gain[:, None] * damping)
    change = -gain[:, None] * gradient * inverse
    if mobility.coupling:
        rows = np.linalg.qr(w.mT.astype(np.float64))[0].mT
        system = np.eye(rows.shape[1]) / further[:, None] + (rows * damping * inverse) @ rows.mT
        along = np.linalg.solve(system, rows @ (gradient * inverse).mT).mT
        change -= along @ rows * inverse
    return change.astype("f4")
