"""The compact matrix along the raw data's PCs, and its distance from the optimum.

The compact matrix is the product of a network's layers, with any activations left out. For other
networks it is the Jacobian of the logits in the input, averaged over a few examples.

Only a linear network under one of the theory's losses has an optimum, and so a `distance`.
"""

import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.code import short_name
from pcbias._data.prepare import Preparer
from pcbias._data.spectrum import CENTRED, UNCENTRED
from pcbias._measurements._cadence import LOG_STEPS, Cadence, Moment
from pcbias._measurements._declaration import measurement
from pcbias._measurements._probe import Columns, Probe, Sizes, Stack
from pcbias._measurements._recurrent import differentiable_in_eval_mode
from pcbias._store.meanings import list_of
from pcbias._store.schemas import per_step, to_array
from pcbias._theory.scope import covers_loss

if TYPE_CHECKING:
    from torch import Tensor

_EXAMPLES = 64  # The Jacobian is averaged over this many, evenly spaced through the training split.


@measurement(steps="log")
class Convergence(Probe):
    schema = per_step(
        "member and recorded step",
        list_of(
            pa.list_(pa.float32()),
            "weights",
            "The product of the layers, or else the mean Jacobian, by class and uncentred PC",
        ),
        list_of(pa.float32(), "distance", "Its distance from the optimum by PC, if there is one"),
    )

    @staticmethod
    def cadence_under(condition: Condition, asked: Cadence) -> Cadence:
        every = condition.convergence_every
        return Cadence("steps", every) if every and asked == LOG_STEPS else asked

    @staticmethod
    def extras(condition: Condition, preparer: Preparer) -> dict[str, np.ndarray]:
        c, extras = condition, {"basis": preparer.spectrum(UNCENTRED).directions}
        if c.linear and covers_loss(c) and not c.sampled:
            key = "optimum", c.calls("transform", "loss"), c.dtype, c.has_biases
            extras["optimum"] = preparer.once(key, lambda: _optimum(c, preparer))
        return extras

    @staticmethod
    def bytes_per_reading(sizes: Sizes) -> float:
        data = sizes.data
        return 3.7 * (data.classes + 1) * min(data.train, math.prod(data.shape))

    @staticmethod
    def tidy(files: Iterable[pa.Table], condition: Condition) -> list[pa.Table]:
        found = AlongPcs.of(files, condition)
        records, pcs = found.spread.shape
        distance = np.full(found.spread.shape, np.nan) if found.distance is None else found.distance
        columns = {
            "epoch": np.repeat(found.epochs, pcs),
            "step": np.repeat(found.steps, pcs),
            "pc": np.tile(np.arange(1, pcs + 1), records),
            "members": np.full(records * pcs, found.members),
            "distance": distance.ravel().astype(np.float64),
            "spread": found.spread.ravel(),
        }
        return [pa.table(columns)]

    def read(self, moment: Moment, stack: Stack) -> Iterator[Columns]:
        yield {"weights": self._matrix(stack).detach().clone()}

    def rehearse(self, stack: Stack) -> None:
        if self._matrix(stack).isnan().all():
            name = short_name(self._setup.condition.model)
            text = f"No gradient reaches the inputs of {name}, so its convergence will be NaN."
            warnings.warn(text, stacklevel=1)

    def _matrix(self, stack: Stack) -> "Tensor":
        c, x = self._setup.condition, self._setup.x["train"]
        if c.part("model").compact:
            return stack.compact()
        rows = np.unique(np.linspace(0, len(x) - 1, _EXAMPLES).astype(int))
        with differentiable_in_eval_mode(self._setup.networks):
            return stack.jacobian(x[rows])

    def _finish(self, columns: Columns) -> Columns:
        extras, pixels = self._setup.data.extras, columns["weights"]  # [rows, K, q]
        weights = (np.concatenate(pixels) @ extras["basis"].T).reshape(*pixels.shape[:2], -1)
        distance = None
        if "optimum" in extras:
            error = weights - extras["optimum"] @ extras["basis"].T
            distance = np.linalg.norm(trained_part(error, self._setup.condition), axis=1)
        return columns | {"weights": weights, "distance": distance}


def _optimum(c: Condition, preparer: Preparer) -> np.ndarray:
    from pcbias._theory.optimum import optimum  # scipy.optimize is slow to import.

    span = preparer.inputs(c).span(CENTRED if c.has_biases else UNCENTRED)
    x, y = preparer.rows(c)[0], preparer.labels(c)[0]
    return optimum(c, x, y, len(preparer.dataset.classes), span)


def trained_part(weights: np.ndarray, condition: Condition) -> np.ndarray:
    """From weights [..., K, PCs]. Cross-entropy never trains their mean over the classes."""
    if condition.part("loss").softmax:
        return weights - weights.mean(axis=-2, keepdims=True)
    return weights


@dataclass(frozen=True)
class AlongPcs:
    """An ensemble's convergence. `spread` and `distance` are [recorded steps, PCs]."""

    members: int
    epochs: np.ndarray
    steps: np.ndarray
    spread: np.ndarray  # The standard deviation over members, as a root mean square over classes.
    distance: np.ndarray | None  # The mean over members. None if there is no optimum.

    @classmethod
    def of(cls, files: Iterable[pa.Table], condition: Condition) -> "AlongPcs":
        """From a condition's files, a member at a time. One member alone has a spread of NaN."""
        m, first = 0, np.zeros(())
        sums = squares = distance = np.zeros(())
        for table in files:
            steps, places = np.unique(to_array(table["step"]), return_index=True)
            epochs, weights = to_array(table["epoch"])[places], to_array(table["weights"])
            for member in weights.reshape(-1, len(steps), *weights.shape[1:]):  # [steps, K, PCs]
                w = trained_part(member.astype(np.float64), condition)
                first = first if m else w  # Shifting by the first keeps a small variance accurate.
                m, sums, squares = m + 1, sums + (w - first), squares + (w - first) ** 2
            if not table["distance"].null_count:
                each = to_array(table["distance"])
                distance = distance + each.reshape(-1, len(steps), each.shape[1]).sum(axis=0)
        variance = np.maximum(squares - sums**2 / m, 0).mean(axis=1) / (m - 1 or np.nan)
        return cls(m, epochs, steps, np.sqrt(variance), distance / m if distance.ndim else None)
