"""Turns a dataset and a condition into the arrays that its members train on."""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from pcbias._data import transforms
from pcbias._data.dataset import Dataset
from pcbias._data.spectrum import CENTRED, UNCENTRED, Spectrum, decompose
from pcbias._data.transforms.labels import labels_key, relabel
from pcbias._measurements import ON_REQUEST
from pcbias._spec.settings import Condition
from pcbias._theory.optimum import optimum

_MOST_PROJECTED = 1000  # PCs, or a third of the dimensions if that is fewer.


@dataclass(frozen=True, eq=False)
class Prepared:
    """All that training knows of the data. Inputs are flat rows [n, q]."""

    data_id: str
    shape: tuple[int, ...]
    classes: int
    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    # The measurements to make beyond the basic ones, and what they need.
    measure: tuple[str, ...] = ()
    basis: np.ndarray | None = None  # The raw data's uncentred PCs [rank, q].
    optimum: np.ndarray | None = None  # [classes, q]
    components: np.ndarray | None = None  # The raw data's top centred PCs [count, q].


def inputs_key(condition: Condition) -> tuple[str, ...]:
    """Conditions with the same key train on the same inputs."""
    changed = condition.changed().items()
    maps = (f"{k}={v}" for k, v in changed if k.startswith(("whiten", "amplify")))
    return (*maps, condition.dtype)


class Preparer:
    """Prepares one dataset for many conditions. Take them in the order of `inputs_key`.

    `stored(basis)` gives spectra that were computed before.
    """

    def __init__(self, dataset: Dataset, stored: Callable[[str], Spectrum] | None = None) -> None:
        self.dataset = dataset
        self._stored = stored
        self._spectra: dict[str, Spectrum] = {}
        self._inputs: dict[tuple[str, ...], tuple[np.ndarray, np.ndarray]] = {}
        self._labels: dict[tuple[object, ...], tuple[np.ndarray, np.ndarray]] = {}
        self._top: dict[int, np.ndarray] = {}
        self._optima: dict[tuple[object, ...], np.ndarray] = {}

    @functools.cached_property
    def standardised(self) -> tuple[np.ndarray, np.ndarray]:
        if not len(self.dataset.y_train):
            return np.empty((0, 1)), np.empty((0, 1))
        return transforms.standardise(self.dataset)

    @functools.cached_property
    def mean(self) -> np.ndarray:
        return self.standardised[0].mean(axis=0)

    def spectrum(self, basis: str) -> Spectrum:
        if basis not in self._spectra:
            found = self._stored(basis) if self._stored else decompose(self.standardised[0], basis)
            self._spectra[basis] = found
        return self._spectra[basis]

    def trained_spectrum(self, condition: Condition) -> Spectrum:
        """The uncentred spectrum of the inputs that a condition trains on."""
        if not (condition.whitened or condition.amplified):
            return self.spectrum(UNCENTRED)
        if condition.whitened:  # The inputs are centred, and the raw PCs are still theirs.
            return self._span(condition, CENTRED)
        return decompose(self._transformed(condition)[0].astype(np.float64), UNCENTRED)

    def prepare(self, condition: Condition, measure: Collection[str] = ()) -> Prepared:
        x_train, x_test = self._transformed(condition)
        y_train, y_test = self.labels(condition)
        along_pcs = "convergence" in measure or "evolution" in measure
        optimal = "convergence" in measure and condition.linear
        return Prepared(
            data_id=self.dataset.id,
            shape=self.dataset.shape,
            classes=len(self.dataset.classes),
            x_train=x_train,
            y_train=y_train,
            x_test=x_test,
            y_test=y_test,
            measure=tuple(name for name in measure if name in ON_REQUEST),
            basis=self.spectrum(UNCENTRED).directions if along_pcs else None,
            optimum=self._optimum(condition, y_train) if optimal else None,
            components=self._components(condition, measure),
        )

    def _components(self, condition: Condition, measure: Collection[str]) -> np.ndarray | None:
        if condition.scatter == "pcs":
            count = min(condition.features, condition.whiten_rank or condition.features)
        elif "projections" in measure:
            count = min(_MOST_PROJECTED, -(-self.dataset.x_train[0].size // 3))
        else:
            return None
        return self._top.setdefault(count, self.spectrum(CENTRED).directions[:count])

    def _transformed(self, condition: Condition) -> tuple[np.ndarray, np.ndarray]:
        key = inputs_key(condition)
        if key not in self._inputs:
            self._inputs.clear()  # One copy of the data at a time.
            train, test = self.standardised
            if condition.whitened or condition.amplified:
                train = self._rescale(train, condition, transforms.training_gains)
            if condition.whitened:  # The test split is never amplified.
                test = self._rescale(test, condition, transforms.whitening_gains)
            dtype = condition.dtype
            self._inputs[key] = train.astype(dtype, copy=False), test.astype(dtype, copy=False)
        return self._inputs[key]

    def _rescale(
        self, x: np.ndarray, c: Condition, gains: Callable[[Condition, Spectrum], np.ndarray]
    ) -> np.ndarray:
        spectrum = self.spectrum(CENTRED)
        return transforms.rescale(x, self.mean, gains(c, spectrum), c, spectrum)

    def labels(self, condition: Condition) -> tuple[np.ndarray, np.ndarray]:
        key = labels_key(condition)
        if key not in self._labels:
            centred = functools.partial(self.spectrum, CENTRED)
            self._labels[key] = relabel(self.dataset, condition, self.standardised, centred)
        return self._labels[key]

    def _span(self, condition: Condition, basis: str) -> Spectrum:
        raw = self.spectrum(basis)
        gains = transforms.training_gains(condition, raw)
        return Spectrum(raw.eigenvalues[: len(gains)] * gains**2, raw.directions[: len(gains)])

    def _optimum(self, condition: Condition, y: np.ndarray) -> np.ndarray:
        c = condition
        key = (inputs_key(c), labels_key(c), c.loss, c.has_biases)
        if key not in self._optima:
            span = self._span(c, CENTRED if c.whitened or c.has_biases else UNCENTRED)
            x, classes = self._transformed(c)[0], len(self.dataset.classes)
            self._optima[key] = optimum(x, y, classes, c.loss, c.has_biases, span)
        return self._optima[key]
