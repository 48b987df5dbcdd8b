"""Turns a dataset and a condition into the arrays that its members train on."""

import functools
import itertools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from pcbias._conditions.condition import BY_CHANNEL, Condition
from pcbias._conditions.part import Call
from pcbias._data import precision
from pcbias._data.comparison import SAMPLE, relative_spread
from pcbias._data.dataset import Dataset, example_shape
from pcbias._data.inputs import Inputs, Splits
from pcbias._data.spectrum import CENTRED, Spectrum, decompose
from pcbias._data.standardise import has_unit_variance, standardise
from pcbias._data.transforms import Labelled, of_inputs, of_labels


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
    # Further arrays that the model's family or a measurement has asked for, by name.
    extras: Mapping[str, np.ndarray] = field(default_factory=dict)
    copies: np.ndarray | None = None  # Under `holdout`, as the `Dataset` gives these two.
    test_copies: np.ndarray | None = None


def preparation_order(condition: Condition) -> tuple[list[str], str]:
    """A sort key that makes conditions adjacent if they share inputs, or a first transform."""
    return [repr(call) for call in of_inputs(condition)], condition.dtype


T = TypeVar("T")
Apply = Callable[..., Any]  # As `Preparer.apply`, but perhaps in another process.


def _once(compute: Callable[..., T]) -> Callable[..., T]:
    """As `functools.cache`, but a second thread waits for the first's result."""
    cached, lock = functools.cache(compute), threading.RLock()

    def call(*arguments: Hashable) -> T:
        with lock:
            return cached(*arguments)

    return call


class Preparer:
    """Prepares one dataset for the conditions that share a rule of standardisation.

    Take them in `preparation_order`. `stored(basis)` gives spectra that were computed before.
    """

    def __init__(
        self,
        dataset: Dataset,
        stored: Callable[[str], Spectrum] | None = None,
        rule: str = BY_CHANNEL,
    ) -> None:
        self.dataset, self.rule = dataset, rule
        whole = stored or (lambda basis: decompose(self.standardised[0], basis))
        self.spectrum = _once(lambda basis: self.real_pcs(whole(basis), basis, rule))
        self._standardised = _once(functools.partial(standardise, dataset, rule))
        # Of the inputs, only the latest are kept, so that memory doesn't grow with the grid.
        self._chain: list[tuple[Call, Inputs]] = []
        self._rows: dict[Hashable, Splits] = {}
        self._labels: dict[Hashable, Splits] = {}
        self._spreads: dict[Hashable, float | None] = {}
        self._extras: dict[Hashable, np.ndarray] = {}

    def twin(self) -> "Preparer":
        """One for another thread, which shares the standardised inputs and the spectra."""
        other = Preparer(self.dataset, rule=self.rule)
        other.spectrum, other._standardised = self.spectrum, self._standardised
        return other

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(self, *arguments)

    @property
    def standardised(self) -> Splits:
        return self._standardised()

    @functools.cached_property
    def rounding(self) -> np.ndarray | None:
        return precision.rounding(self.dataset)

    def prepare(
        self, condition: Condition, extras: Mapping[str, np.ndarray] | None = None
    ) -> Prepared:
        (x_train, x_test), (y_train, y_test) = self.rows(condition), self.labels(condition)
        data = self.dataset
        splits = x_train, y_train, x_test, y_test
        copies = (data.copies, data.test_copies) if condition.holdout else (None, None)
        return Prepared(data.id, data.shape, len(data.classes), *splits, extras or {}, *copies)

    def real_pcs(self, spectrum: Spectrum, basis: str, rule: str) -> Spectrum:
        """Networks do get the data's rounding, so the uncentred basis keeps it."""
        shares = self.rounding if basis == CENTRED else None
        labels = self.dataset.y_train
        return precision.without_rounding(spectrum, shares, lambda: self.under(rule)[0], labels)

    def under(self, rule: str) -> Splits:
        """The inputs under any rule of standardisation."""
        return self.standardised if rule == self.rule else standardise(self.dataset, rule)

    def untransformed(self) -> Inputs:
        data = self.dataset
        return Inputs(
            self.standardised,
            example_shape(data.shape),
            data.y_train,
            self.spectrum,
            rounding=self.rounding,
            unit_variance=has_unit_variance(data, self.rule),
        )

    def inputs(self, condition: Condition) -> Inputs:
        assert condition.standardise == self.rule
        return self._after(of_inputs(condition))

    def _after(self, calls: Sequence[Call]) -> Inputs:
        """Transforms that were also the last ones asked for aren't fitted again."""
        inputs = self.untransformed()
        for i, call in enumerate(calls):
            if i >= len(self._chain) or self._chain[i][0] != call:
                del self._chain[i:]
                self._chain.append((call, inputs.then(call)))
            inputs = self._chain[i][1]
        return inputs

    def rows(self, condition: Condition) -> Splits:
        key = of_inputs(condition), condition.dtype
        if key not in self._rows:
            self._rows.clear()
            self._rows[key] = self.inputs(condition).rows(condition.dtype)
        return self._rows[key]

    def labels(self, condition: Condition) -> Splits:
        calls, data = of_labels(condition), self.dataset
        if calls not in self._labels:
            labels, centred = (data.y_train, data.y_test), functools.partial(self.spectrum, CENTRED)
            for call in calls:
                labels = call.load()(Labelled(data, labels, self.standardised, centred))
            self._labels[calls] = labels
        return self._labels[calls]

    def once(self, key: Hashable, make: Callable[[], np.ndarray]) -> np.ndarray:
        """An extra array. Conditions that give the same key get one object, which is sent once."""
        if key not in self._extras:
            self._extras[key] = make()
        return self._extras[key]

    def top_pcs(self, count: int) -> np.ndarray:
        """The raw data's first centred PCs [count, q]."""
        return self.once(("top PCs", count), lambda: self.spectrum(CENTRED).directions[:count])

    def obstacle(self, condition: Condition, name: str) -> tuple[str, str] | None:
        """Why a transform can't be applied to these data, and the remedy. It takes the PCs."""
        calls = of_inputs(condition)
        for i, call in enumerate(calls):
            before = functools.partial(self._eigenvalues, calls[:i])
            if found := call.part.obstacle(condition, before, self.dataset.name, name):
                return found
        return None

    def describe(self, condition: Condition) -> dict[str, object]:
        """The columns of `conditions` that are about its prepared data."""
        self.labels(condition)  # They may be refused.
        calls = of_inputs(condition)
        found: dict[str, object] = {
            "test_spread": self.test_spread(condition),
            "test_copies": self.dataset.shared_examples,
        }
        for i, call in enumerate(calls, 1):
            found |= call.part.columns(condition, functools.partial(self._eigenvalues, calls[:i]))
        return found

    def pictured(self, condition: Condition) -> bool:
        """Whether a few of its images are worth storing."""
        return self.dataset.is_image and any(call.part.pictured for call in of_inputs(condition))

    def test_spread(self, condition: Condition) -> float | None:
        """Its `relative_spread`, before any transform that is meant to make the splits differ."""
        calls = tuple(itertools.takewhile(lambda c: not c.part.training_only, of_inputs(condition)))
        if calls not in self._spreads:
            self._spreads[calls] = relative_spread(*self._after(calls).sample(SAMPLE))
        return self._spreads[calls]

    def _eigenvalues(self, calls: Sequence[Call]) -> np.ndarray:
        return self._after(calls).span(CENTRED).eigenvalues
