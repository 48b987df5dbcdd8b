"""Both splits' inputs, as some transforms have left them."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.condition import digest
from pcbias._conditions.part import Call
from pcbias._conditions.user_code.calling import blamed, seeded
from pcbias._data.precision import without_rounding
from pcbias._data.spectrum import CENTRED, UNCENTRED, Spectrum, chunk_rows, decompose, sample_rows
from pcbias._data.training_split import Rescaling, TrainingSplit

Splits = tuple[np.ndarray, np.ndarray]  # Training and test, as flat rows [n, q].
_MOST_KEPT = 4e8  # Bytes of whitened rows that are kept for the amplifications that follow.


class Inputs:
    """Arrays in float64, and rescalings that are still to be applied to them.

    A rescaling waits until the rows are wanted, and then takes them a few at a time. So whitening
    and amplifying together need no float64 copy of large data.
    """

    def __init__(
        self,
        splits: Splits,
        shape: tuple[int, ...],
        labels: np.ndarray,
        spectrum: Callable[[str], Spectrum] | None = None,
        waiting: Sequence[tuple[Rescaling, Call]] = (),
        *,
        rounding: np.ndarray | None = None,
        unit_variance: bool = False,
    ) -> None:
        """`shape` is an example's. `spectrum(basis)` is that of `splits`, if it is known.

        The keywords are the data's `precision.rounding`, and `has_unit_variance`.
        """
        self._splits, self._shape, self._labels, self._waiting = splits, shape, labels, waiting
        self._rounding, self._unit_variance = rounding, unit_variance
        self._spectrum = spectrum or functools.cache(
            lambda basis: without_rounding(
                decompose(splits[0], basis),
                rounding if basis == CENTRED else None,
                lambda: splits[0],
                labels,
            )
        )
        # How many of the waiting rescalings have their result kept, and that result.
        self._kept: tuple[int, Callable[[], Splits]] = 0, lambda: splits

    def then(self, call: Call) -> "Inputs":
        """Fit a transform on these inputs, and apply it."""
        seed = int(digest({"arguments": call.arguments}), 16) >> 1
        transform = call.load()  # Before the seeding, since loading it may import torch.
        with blamed(f"The transform {call}"), seeded(seed):
            fitted = transform(self._training_split())
            if isinstance(fitted, Rescaling):
                return self._rescaled(fitted, call)
            if not callable(fitted):
                raise InputError(
                    f"it must return a function of the examples, not a {type(fitted).__name__}"
                )
            train, test = self.rows("float64")
            train = self._mapped(fitted, train)
            if not (train != train[0]).any():
                raise InputError("it makes all the training examples the same")
            test = test if call.part.training_only else self._mapped(fitted, test)
        return Inputs((train, test), self._shape, self._labels, rounding=self._rounding)

    def rows(self, dtype: str) -> Splits:
        done, splits = self._kept
        return _both(self._waiting[done:], splits(), dtype)

    def training_rows(self, dtype: str, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        return _applied([each for each, _ in self._waiting], self._splits[0][chosen], dtype)

    def sample(self, most: int) -> Splits:
        """Some rows of each split."""
        train, test = (x[sample_rows(len(x), most)] for x in self._splits)
        return _both(self._waiting, (train, test), "float64")

    def span(self, basis: str) -> Spectrum:
        """The PCs of the training split, and the variance along them.

        After a rescaling that leaves a mean, the uncentred basis is only one that spans the rows.
        """
        if basis == UNCENTRED and self._waiting and not self._centred:
            return _reaching(self.span(CENTRED), self._training_split().mean, len(self._labels))
        spectrum = self._spectrum(CENTRED if self._centred else basis)
        for rescaling, _ in self._waiting:
            spectrum = rescaling.rescaled(spectrum)
        return spectrum

    def uncentred(self) -> Spectrum:
        """The exact spectrum that the dynamics of learning follow."""
        if self._centred or not self._waiting:
            return self.span(UNCENTRED)
        return decompose(self.training_rows("float64"), UNCENTRED)

    @property
    def _mean_left(self) -> float:
        return math.prod(each.mean_left for each, _ in self._waiting if each.projects)

    @property
    def _centred(self) -> bool:
        return not self._mean_left

    def _rescaled(self, rescaling: Rescaling, call: Call) -> "Inputs":
        waiting = *self._waiting, (rescaling, call)
        after = Inputs(self._splits, self._shape, self._labels, self._spectrum, waiting)
        after._kept = self._kept
        if rescaling.projects and sum(x.nbytes for x in self._splits) <= _MOST_KEPT:
            result = functools.partial(_both, waiting, self._splits, "float64")
            after._kept = len(waiting), functools.cache(result)
        return after

    def _training_split(self) -> TrainingSplit:
        train = self._splits[0]
        return TrainingSplit(
            x=lambda: self.training_rows("float64").reshape(-1, *self._shape),
            labels=self._labels,
            mean=lambda: self._mean_left * train.mean(axis=0),
            spectrum=lambda: self.span(CENTRED),
            unit_variance=self._unit_variance,
        )

    def _mapped(self, fitted: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
        x = rows.reshape(-1, *self._shape).copy()  # The map may work in place.
        found = np.asarray(fitted(x))
        if found.shape != x.shape:
            raise InputError(f"its map must keep the shape {x.shape}, and it gave {found.shape}")
        if found.dtype.kind not in "biuf":
            raise InputError(f"its map must give real numbers, and it gave {found.dtype}")
        limit = np.finfo(np.float32).max
        if not (-limit < float(found.min()) and float(found.max()) < limit):
            raise InputError("its map gave values that are NaN, infinite or too large for float32")
        # A copy, since the map may write its next answer into the same array.
        return np.array(found, np.float64, order="C").reshape(rows.shape)


def _reaching(centred: Spectrum, mean: np.ndarray, n: int) -> Spectrum:
    """The centred PCs of n rows, and the part of their mean that those leave out."""
    rest = mean - centred.directions @ mean @ centred.directions
    size = rest @ rest
    if size <= (centred.eigenvalues.max() + mean @ mean) * max(n, len(mean)) * np.finfo(float).eps:
        return centred
    directions = np.vstack([centred.directions, rest / np.sqrt(size)])
    return Spectrum(np.append(centred.eigenvalues, size), directions)


def _both(waiting: Sequence[tuple[Rescaling, Call]], splits: Splits, dtype: str) -> Splits:
    train = _applied([rescaling for rescaling, _ in waiting], splits[0], dtype)
    for_test = [rescaling for rescaling, call in waiting if not call.part.training_only]
    return train, _applied(for_test, splits[1], dtype)


def _applied(rescalings: list[Rescaling], x: np.ndarray, dtype: str) -> np.ndarray:
    if not rescalings:
        return x.astype(dtype, copy=False)
    out, size = np.empty(x.shape, dtype), chunk_rows(x)
    for start in range(0, len(x), size):
        rows = x[start : start + size]
        for rescaling in rescalings:
            rows = rescaling(rows)
        out[start : start + size] = rows
    return out


def rescaled_spectrum(calls: Sequence[Call], centred: Spectrum, unit_variance: bool) -> Spectrum:
    """What built-in transforms make of a spectrum. With `unit_variance` it needs no directions."""
    nothing = np.empty((0, 0))
    inputs = Inputs((nothing, nothing), (), nothing, lambda _: centred, unit_variance=unit_variance)
    return functools.reduce(Inputs.then, calls, inputs).span(CENTRED)
