"""Forecasts every condition of a sweep. It trains nothing, and reads nothing of any member."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from pcbias._base import cpus
from pcbias._conditions.settings import Condition
from pcbias._data.prepare import Preparer
from pcbias._data.spectrum import chunk_rows
from pcbias._data.transforms import steps_of
from pcbias._models.classifier import networks_of
from pcbias._run.plan import Plan
from pcbias._run.progress import Display
from pcbias._run.register import register_condition, registered_data
from pcbias._run.units import PlannedEnsemble
from pcbias._store.ledger import Row
from pcbias._store.schemas import from_rows
from pcbias._store.store import Store
from pcbias._theory import scope
from pcbias._theory.imagined import Imagined, Mobility, Problem, class_basis, follow
from pcbias._theory.scales import scales

TABLE = "loc_forecasts"
# Each start is followed with its opposite, which takes most of the noise out of their mean.
_STARTS = 8
_Kept = TypeVar("_Kept")


def forecast_sweep(plan: Plan, location: str, display: Display) -> Store:
    """Stores the forecasts that are lacking."""
    plan.announce(display.say, display.warn)
    store = Store(location, create=True)
    left = [each for each in plan.ensembles if not store.has(TABLE, each.id)]
    display.say(
        f"{plan.name}: {len(plan.ensembles) - len(left):,} forecasts stored, {len(left):,} to make."
    )
    if not left:
        return store
    for dataset in plan.datasets.values():
        dataset.complete(display.say)
    meter, wanted = display.meter(len(left), len(left), "condition"), {each.id for each in left}
    with cpus.limited_threads(), meter.shown():
        meter.stage("Forecasting")
        for preparer, ensembles in registered_data(plan, store, display.warn):
            forecaster = _Forecaster(preparer) if preparer else None
            for each in (each for each in ensembles if each.id in wanted):
                register_condition(store, preparer, each)
                store.add(TABLE, each.id, functools.partial(_table, each, forecaster))
                meter.advance(each.id, 1)
                meter.stored(1)
    return store


def _table(ensemble: PlannedEnsemble, forecaster: "_Forecaster | None") -> pa.Table:
    c = ensemble.condition
    if (why := scope.obstacle(c, ensemble.data)) or forecaster is None:
        rows: list[Row] = [{"split": "train", "outside": why}]
    else:
        rows = list(forecaster.rows(c))
    return from_rows(TABLE, [{"condition": ensemble.id} | row for row in rows])


class _Forecaster:
    """Conditions come in `preparation_order`, so only the latest features are kept."""

    def __init__(self, preparer: Preparer) -> None:
        self._preparer, self._classes = preparer, len(preparer.dataset.classes)
        self._latest: dict[str, tuple[Hashable, Any]] = {}

    def rows(self, c: Condition) -> Iterator[Row]:
        """The forecast comes first. A network that needs the kernel gets the spectrum's too."""
        # Its own stream, which no member of the condition shares.
        rng = np.random.default_rng([c.entropy(self._preparer.dataset.id), *b"forecast"])
        if scope.method_for(c) == scope.KERNEL:
            yield from ({"method": scope.KERNEL} | row for row in self._by_kernel(c, rng))
            hidden = {} if c.dense else {"depth": 1}
            c = dataclasses.replace(c, model="linear", **hidden)  # type: ignore[arg-type]
        yield from ({"method": scope.SPECTRUM} | row for row in self._by_spectrum(c, rng))

    def _by_spectrum(self, c: Condition, rng: np.random.Generator) -> Iterator[Row]:
        features = self._kept("features", (steps_of(c), c.dtype), lambda: self._features(c))
        labels, inputs = self._preparer.labels(c), self._preparer.rows(c)[0].shape[1]
        problem = Problem(features, np.concatenate(labels), len(labels[0]), self._classes)
        start = scales(c, inputs, self._classes)
        shape = _STARTS, len(class_basis(c, self._classes)), inputs
        weights = rng.standard_normal(shape) * start.variance**0.5
        mobility = Mobility.of(c, inputs, self._classes)
        # What lies outside the span never moves. It is pooled, so that W keeps its size.
        rank = features.shape[1] - 1
        weights = np.dstack([weights[:, :, :rank], np.linalg.norm(weights[:, :, rank:], axis=2)])
        return self._rows(c, problem, start.gain, np.vstack([weights, -weights]), mobility, rng)

    def _by_kernel(self, c: Condition, rng: np.random.Generator) -> Iterator[Row]:
        def make() -> tuple[np.ndarray, np.ndarray, bool]:
            from pcbias._training.tangent import tangent_kernel  # Only these wait for torch.

            own = np.random.default_rng(list(b"kernel"))
            data = self._preparer.prepare(c)
            kernel, logits, batch_norm = tangent_kernel(networks_of(c), c, data, _STARTS, own)
            if not np.isfinite(kernel).all():
                return kernel, logits, batch_norm  # `_rows` gives the reason.
            values, vectors = np.linalg.eigh(kernel)
            return (vectors * np.sqrt(np.maximum(values, 0))).astype("f4"), logits, batch_norm

        network = c.model, c.hidden, c.bias, c.init, c.filter_scale
        features, logits, batch_norm = self._kept("kernel", (steps_of(c), c.dtype, network), make)
        labels, basis = self._preparer.labels(c)[0], class_basis(c, self._classes)
        problem = Problem(features, labels, len(labels), self._classes)
        weights = np.zeros((2 * _STARTS, len(basis), len(labels)))
        # A start that never varies, as a pretrained one, has no opposite.
        starts = np.vstack([logits, -logits if (logits != logits[0]).any() else logits])
        with np.errstate(all="ignore"):  # `_rows` reports an overflow.
            offsets = basis @ starts
        return self._rows(c, problem, 1, weights, Mobility(1), rng, offsets, batch_norm)

    def _rows(
        self,
        c: Condition,
        problem: Problem,
        gain: float,
        weights: np.ndarray,
        mobility: Mobility,
        rng: np.random.Generator,
        offsets: np.ndarray | None = None,
        batch_norm: bool = False,
    ) -> Iterator[Row]:
        n = problem.training
        try:
            with np.errstate(over="raise", invalid="raise"):
                top = np.einsum("np,np->p", *[problem.features[:n]] * 2).max() / n
                curvature = gain * top / (1 if c.loss == "squared" else self._classes)
                outside = scope.doubt(c, n, curvature, batch_norm)
                if outside not in scope.NO_NUMBERS:
                    found = follow(c, problem, weights, mobility, rng, offsets)
        except (FloatingPointError, np.linalg.LinAlgError):
            outside = scope.OVERFLOW
        if outside in scope.NO_NUMBERS:
            yield {"split": "train", "outside": outside}
            return
        for split, rows in (("train", slice(n)), ("test", slice(n, None))):
            if found.correct[:, rows].size:
                yield {"split": split, "outside": outside} | _summary(found, rows)

    def _features(self, c: Condition) -> np.ndarray:
        """Both splits along the PCs, and a last column of zeros for what lies outside them."""
        directions = self._preparer.inputs(c).uncentred().directions.astype("f4")
        x = np.concatenate(self._preparer.rows(c), dtype="f4")
        parts = np.array_split(x, -(-len(x) // chunk_rows(x)))
        return np.vstack([np.pad(part @ directions.T, ((0, 0), (0, 1))) for part in parts])

    def _kept(self, name: str, key: Hashable, make: Callable[[], _Kept]) -> _Kept:
        if name not in self._latest or self._latest[name][0] != key:
            self._latest.pop(name, None)
            self._latest[name] = key, make()
        return self._latest[name][1]


def _summary(found: Imagined, rows: slice) -> Row:
    scores = found.accessibility[:, rows]
    covariance, start = np.cov(scores), np.arange(len(scores)) % _STARTS
    shared, whole = covariance[start[:, None] != start].mean(), covariance.diagonal().mean()
    return {
        "r_single": float(np.clip(shared / whole, 0, 1)) if whole > 1e-15 else None,
        "accuracy": float(found.correct[:, rows].mean()),
        "accessibility": scores.mean(axis=0),
    }
