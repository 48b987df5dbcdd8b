"""Turns a dataset and a condition into the arrays that its members train on."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pcbias._data import transforms
from pcbias._data.dataset import Dataset
from pcbias._data.optimum import optimum
from pcbias._data.spectrum import CENTRED, UNCENTRED, Spectrum, decompose
from pcbias._settings import Condition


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
    # For convergence: the raw data's uncentred PCs [rank, q], and the optimum [classes, q].
    basis: np.ndarray | None = None
    optimum: np.ndarray | None = None


def inputs_key(condition: Condition) -> tuple[str, ...]:
    """Conditions with the same key train on the same inputs."""
    prefixes = ("whiten", "amplify", "precision")
    return tuple(f"{k}={v}" for k, v in condition.settings().items() if k.startswith(prefixes))


class Preparer:
    """Prepares one dataset for many conditions. Take them in the order of `inputs_key`.

    `stored(basis)` gives spectra that were computed before.
    """

    def __init__(self, dataset: Dataset, stored: Callable[[str], Spectrum] | None = None) -> None:
        self.dataset = dataset
        self._stored = stored
        self._spectra: dict[str, Spectrum] = {}
        self._inputs: dict[tuple[str, ...], tuple[np.ndarray, np.ndarray]] = {}
        self._optima: dict[tuple[object, ...], np.ndarray] = {}

    @functools.cached_property
    def _standardised(self) -> tuple[np.ndarray, np.ndarray]:
        return transforms.standardise(self.dataset)

    def spectrum(self, basis: str) -> Spectrum:
        if basis not in self._spectra:
            found = self._stored(basis) if self._stored else decompose(self._standardised[0], basis)
            self._spectra[basis] = found
        return self._spectra[basis]

    def prepare(self, condition: Condition, convergence: bool = False) -> Prepared:
        x_train, x_test = self._transformed(condition)
        y_train = transforms.training_labels(self.dataset, condition)
        return Prepared(
            data_id=self.dataset.id,
            shape=self.dataset.shape,
            classes=len(self.dataset.classes),
            x_train=x_train,
            y_train=y_train,
            x_test=x_test,
            y_test=self.dataset.y_test,
            basis=self.spectrum(UNCENTRED).directions if convergence else None,
            optimum=self._optimum(condition, y_train) if convergence and condition.linear else None,
        )

    def _transformed(self, condition: Condition) -> tuple[np.ndarray, np.ndarray]:
        key = inputs_key(condition)
        if key not in self._inputs:
            self._inputs.clear()  # One copy of the data at a time.
            train, test = self._standardised
            if condition.whitened or condition.amplified:
                train, test = transforms.transform(train, test, condition, self.spectrum(CENTRED))
            dtype = condition.precision
            self._inputs[key] = train.astype(dtype, copy=False), test.astype(dtype, copy=False)
        return self._inputs[key]

    def _optimum(self, condition: Condition, y: np.ndarray) -> np.ndarray:
        c = condition
        key = (inputs_key(c), c.labels, c.label_seed, c.loss, c.has_biases)
        if key not in self._optima:
            raw = self.spectrum(CENTRED if c.whitened or c.has_biases else UNCENTRED)
            gains = transforms.training_gains(c, raw)
            span = Spectrum(raw.eigenvalues[: len(gains)] * gains**2, raw.directions[: len(gains)])
            x, classes = self._transformed(c)[0], len(self.dataset.classes)
            self._optima[key] = optimum(x, y, classes, c.loss, c.has_biases, span)
        return self._optima[key]
