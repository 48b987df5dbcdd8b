"""A user's sampler: a function of the training split that returns the function for an epoch."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.part import Call, Part
from pcbias._conditions.user_code.calling import blamed, seeded
from pcbias._data.spectrum import CENTRED, decompose
from pcbias._data.training_split import TrainingSplit
from pcbias._measurements._timetable import Timetable
from pcbias._training.samplers import Examples, Order, Sampler, trained_on
from pcbias._training.seeds import Seeds

_NOBODY = Seeds(0, 0)  # No member has these seeds, and every block agrees on them.


@dataclass(frozen=True, eq=False, repr=False)
class OwnSampler(Sampler):
    supplied = 1
    other_values = "Or give a function under @pcbias.sampler."

    @classmethod
    def adopt(cls, given: object) -> Part | None:
        return given if isinstance(given, Sampler) else None

    def order(self, call: Call, source: Order, examples: Examples) -> Order:
        return OwnOrder(call, examples)


@overload
def sampler(function: Callable[..., Any], /) -> OwnSampler: ...
@overload
def sampler(*, version: str | int | None = None) -> Callable[[Callable[..., Any]], OwnSampler]: ...
def sampler(function: Any = None, /, *, version: Any = None) -> Any:
    """Make a function into a value for the setting `sampler`.

    The function takes a `TrainingSplit` and its own parameters. It returns a function of the epoch,
    counted from 1, and of the member's numpy generator, which gives that epoch's rows in order.

    `version` names the code in ids, in place of its hash, so that results are retrained only when
    the version changes.
    """
    return OwnSampler.declare(function, {"version": version}, {})


class OwnOrder(Order):
    def __init__(self, call: Call, examples: Examples) -> None:
        self._name, self._examples = f"The sampler {call}", examples
        self._sizes: dict[int, int] = {}
        fit = call.load()  # Before the seeding, since loading it may import torch.
        with blamed(self._name), seeded(0):
            self._draw = fit(_training_split(examples))
            if not callable(self._draw):
                raise InputError(
                    "it must return a function of (epoch, rng), and not a "
                    f"{type(self._draw).__name__}"
                )

    def rows(self, seeds: Seeds, epoch: int) -> np.ndarray:
        if len(rows := self._call(seeds, epoch)) != (size := self.size_in(epoch)):
            raise InputError(
                f"{self._name} gives {size:,} rows and then {len(rows):,} for epoch {epoch}. "
                "Members take their steps together, so let only the epoch decide how many."
            )
        return rows

    def size_in(self, epoch: int) -> int:
        if epoch not in self._sizes:
            self._sizes[epoch] = len(self._call(_NOBODY, epoch))
        return self._sizes[epoch]

    def seen(self, seeds: Sequence[Seeds]) -> np.ndarray:
        return trained_on(self, self._examples, seeds)

    def try_out(self) -> None:
        """Every epoch, for one member. Then the first and last again, as a resumed run would."""
        epochs = range(1, Timetable.of(self._examples.condition, self.size_in).epochs + 1)
        ends, member = (epochs[0], epochs[-1]), Seeds(0, 1)
        kept = {e: rows for e in epochs if len(rows := self.rows(member, e)) and e in ends}
        if not all(np.array_equal(self.rows(member, epoch), kept[epoch]) for epoch in ends):
            raise InputError(
                f"{self._name} gives other rows each time for the same epoch and generator, so a "
                "resumed run would differ. Keep nothing between calls, and draw only from `rng`."
            )

    def _call(self, seeds: Seeds, epoch: int) -> np.ndarray:
        n = len(self._examples.labels)
        # The global generators are seeded too, for code such as `torch.randperm`.
        with blamed(self._name), seeded(int(seeds.sampling(epoch).spawn(1)[0].integers(2**63))):
            found = self._draw(epoch, seeds.sampling(epoch))
            rows = np.array(found.cpu().numpy() if hasattr(found, "cpu") else found)
            if rows.ndim != 1 or not len(rows) or rows.dtype.kind not in "iu":
                raise InputError(
                    f"for epoch {epoch} it must give one or more row numbers in a flat array, and "
                    f"it gave {rows.dtype} of shape {list(rows.shape)}"
                )
            if rows.min() < 0 or rows.max() >= n:
                raise InputError(
                    f"for epoch {epoch} it gave rows from {rows.min()} to {rows.max()}, and the "
                    f"training split has 0 to {n - 1}"
                )
        return rows.astype(np.int64)


def _training_split(examples: Examples) -> TrainingSplit:
    x = examples.x
    assert x is not None
    rows = functools.cache(lambda: x.reshape(len(x), -1).astype(np.float64))
    return TrainingSplit(
        x=lambda: rows().reshape(x.shape),
        labels=examples.labels,
        mean=lambda: rows().mean(axis=0),
        spectrum=functools.cache(lambda: decompose(rows(), CENTRED)),
    )
