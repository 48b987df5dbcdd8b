"""Forecasts a condition's LOC, consistency, accuracy and order of learning, with no training.

A forecast summarises imagined networks (see `imagined`). For a linear network with no bias they
move along the data's PCs. For any other they move along the eigenvectors of its tangent kernel.
"""

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pcbias._conditions.condition import Condition
from pcbias._data.prepare import Prepared, Preparer
from pcbias._data.spectrum import chunk_rows
from pcbias._data.transforms import of_inputs, of_labels
from pcbias._theory import scope
from pcbias._theory.imagined import Imagined, Mobility, Problem, follow
from pcbias._theory.kappa import member_kappas
from pcbias._theory.scales import scales

# Each initialisation is followed with its negation, which takes most of the noise out of the mean.
_INITIALISATIONS = 8
# Conditions that differ only in these settings, or in their labels, share a tangent kernel.
_NOT_IN_KERNEL = frozenset(
    {"loss", "lr", "lr_decay", "lr_decay_every", "schedule", "warmup", "momentum", "weight_decay"}
    | {"batch_size", "epochs", "convergence_every", "seed"}
)
_Cached = TypeVar("_Cached")


class Consistency(NamedTuple):
    """The imagined networks at one step, on the training split: a row of `kappa_forecasts`."""

    step: int
    epoch: int
    accuracy: float
    kappa: float | None


@dataclass(frozen=True, eq=False)
class Forecast:
    """One split's forecast. All but its `curve` is a row of the table `loc_forecasts`."""

    method: str | None = None
    split: str = "train"
    outside: str | None = None  # Why the condition is outside the theory, if it is.
    r_single: float | None = None  # LOC with one network on each side.
    accuracy: float | None = None
    accessibility: np.ndarray | None = None
    curve: Sequence[Consistency] = ()  # Only the training split has one.


class Tangent(NamedTuple):
    """What untrained networks give on the n training examples."""

    kernel: np.ndarray  # [n, n]
    logits: np.ndarray  # [networks, classes, n]
    batch_norm: bool  # Whether the networks have any.


# Its third argument is the number of networks. The caller supplies it, since it builds them.
TangentKernel = Callable[[Condition, Prepared, int, np.random.Generator], Tangent]


@dataclass(frozen=True, eq=False)
class _Start:
    """Where one method's imagined networks start, and how they move."""

    method: str
    problem: Problem
    weights: np.ndarray
    mobility: Mobility
    gain: float = 1.0  # The layers' factor on the learning rate at the first step.
    offsets: np.ndarray | None = None
    batch_norm: bool = False


class Forecaster:
    """Forecasts conditions on one dataset. Take them in `preparation_order`.

    It caches only the latest features and kernel, so memory doesn't grow with the grid.
    """

    def __init__(self, preparer: Preparer, tangent_kernel: TangentKernel) -> None:
        self._preparer, self._tangent_kernel = preparer, tangent_kernel
        self._classes = len(preparer.dataset.classes)
        self._latest: dict[str, tuple[Hashable, Any]] = {}

    def forecast(self, c: Condition) -> Iterator[Forecast]:
        """For a condition that passes `scope.why_no_forecast`.

        One that needs the kernel also gets a linear network's forecast after it, for comparison.
        """
        # A random stream that no member of the condition shares.
        rng = np.random.default_rng([c.entropy(self._preparer.dataset.id), *b"forecast"])
        if scope.method_for(c) == scope.KERNEL:
            yield from _forecasts(c, self._from_kernel(c), rng)
            linear: dict[str, Any] = {"model": "linear", "depth": c.depth if c.dense else 1}
            c = dataclasses.replace(c, **linear)
        yield from _forecasts(c, self._from_spectrum(c, rng), rng)

    def _from_spectrum(self, c: Condition, rng: np.random.Generator) -> _Start:
        features = self._cached("features", (of_inputs(c), c.dtype), lambda: self._along_pcs(c))
        labels, inputs = self._preparer.labels(c), self._preparer.rows(c)[0].shape[1]
        problem = Problem(features, np.concatenate(labels), len(labels[0]), self._classes)
        expected = scales(c, inputs, self._classes)
        shape = _INITIALISATIONS, len(scope.class_basis(c, self._classes)), inputs
        weights = rng.standard_normal(shape) * expected.variance**0.5
        # Weights outside the data's span never move. One column holds their norm, so W keeps its.
        rank = features.shape[1] - 1
        weights = np.dstack([weights[:, :, :rank], np.linalg.norm(weights[:, :, rank:], axis=2)])
        mobility = Mobility.of(c, inputs, self._classes)
        weights = np.vstack([weights, -weights])
        return _Start(scope.SPECTRUM, problem, weights, mobility, expected.gain)

    def _from_kernel(self, c: Condition) -> _Start:
        unread = _NOT_IN_KERNEL.union(*(call.part.settings for call in of_labels(c)))
        key = frozenset(item for item in c.changed().items() if item[0] not in unread)
        features, logits, batch_norm = self._cached("kernel", key, lambda: self._kernel_features(c))
        labels, basis = self._preparer.labels(c)[0], scope.class_basis(c, self._classes)
        problem = Problem(features, labels, len(labels), self._classes)
        weights = np.zeros((2 * _INITIALISATIONS, len(basis), len(labels)))
        # An initialisation that never varies, such as a pretrained one, isn't negated.
        logits = np.vstack([logits, -logits if (logits != logits[0]).any() else logits])
        with np.errstate(all="ignore"):  # `_forecasts` reports an overflow.
            offsets = basis.astype("f4") @ logits
        return _Start(scope.KERNEL, problem, weights, Mobility(1), 1, offsets, batch_norm)

    def _along_pcs(self, c: Condition) -> np.ndarray:
        """Both splits along the PCs, and a last column of zeros for what lies outside them."""
        directions = self._preparer.inputs(c).uncentred().directions.astype("f4")
        x = np.concatenate(self._preparer.rows(c), dtype="f4")
        parts = np.array_split(x, -(-len(x) // chunk_rows(x)))
        return np.vstack([np.pad(part @ directions.T, ((0, 0), (0, 1))) for part in parts])

    def _kernel_features(self, c: Condition) -> tuple[np.ndarray, np.ndarray, bool]:
        """A `Tangent`, with its kernel replaced by features whose Gram matrix is that kernel."""
        data, rng = self._preparer.prepare(c), np.random.default_rng(list(b"kernel"))
        kernel, logits, batch_norm = self._tangent_kernel(c, data, _INITIALISATIONS, rng)
        if not np.isfinite(kernel).all():
            return kernel, logits, batch_norm  # `_forecasts` reports the overflow.
        values, vectors = np.linalg.eigh(kernel)
        return (vectors * np.sqrt(np.maximum(values, 0))).astype("f4"), logits, batch_norm

    def _cached(self, name: str, key: Hashable, make: Callable[[], _Cached]) -> _Cached:
        if name not in self._latest or self._latest[name][0] != key:
            self._latest.pop(name, None)  # Free the old value before the new one is made.
            self._latest[name] = key, make()
        return self._latest[name][1]


def _forecasts(c: Condition, start: _Start, rng: np.random.Generator) -> Iterator[Forecast]:
    problem, n = start.problem, start.problem.training
    try:
        with np.errstate(over="raise", invalid="raise"):
            top = np.einsum("np,np->p", *[problem.features[:n]] * 2).max() / n
            curvature = start.gain * top / (problem.classes if scope.is_softmax(c) else 1)
            caveat = scope.caveat(c, n, curvature, start.batch_norm)
            if caveat not in scope.DIVERGENCE:
                found = follow(c, problem, start.weights, start.mobility, rng, start.offsets)
    except (FloatingPointError, np.linalg.LinAlgError):
        caveat = scope.OVERFLOW
    if caveat in scope.DIVERGENCE:
        yield Forecast(start.method, outside=caveat)
        return
    curve = _curve(found, math.ceil(n / c.batch_size))
    yield Forecast(start.method, "train", caveat, *_summary(found, slice(n)), curve)
    if n < len(problem.labels):
        yield Forecast(start.method, "test", caveat, *_summary(found, slice(n, None)))


def _curve(found: Imagined, per_epoch: int) -> list[Consistency]:
    """κ is the mean over all pairs, less those of an initialisation and its negation."""
    curve, m = [], 2 * _INITIALISATIONS
    for step, correct in found.records.items():
        every = member_kappas(correct)[1].mean()
        twins = member_kappas(correct.reshape(2, _INITIALISATIONS, -1).swapaxes(0, 1))[1].mean()
        kappa = float(((m - 1) * every - twins) / (m - 2))
        epoch, accuracy = math.ceil(step / per_epoch), float(correct.mean())
        curve.append(Consistency(step, epoch, accuracy, None if math.isnan(kappa) else kappa))
    return curve


def _summary(found: Imagined, rows: slice) -> tuple[float | None, float, np.ndarray]:
    """LOC, accuracy and accessibility. LOC never pairs an initialisation with its negation."""
    scores = found.accessibility[:, rows]
    covariance, drawn = np.cov(scores), np.arange(len(scores)) % _INITIALISATIONS
    shared, whole = covariance[drawn[:, None] != drawn].mean(), covariance.diagonal().mean()
    r_single = float(np.clip(shared / whole, 0, 1)) if whole > 1e-15 else None
    return r_single, float(found.correct[:, rows].mean()), scores.mean(axis=0)
