"""Accuracy on the test split, projected onto the top few PCs.

The counts are 1, 10, 100 and 1,000, or as evenly spaced up to the most that there are.
"""

from collections.abc import Iterator

import numpy as np

from pcbias._conditions.condition import Condition
from pcbias._data.prepare import Preparer
from pcbias._data.spectrum import log_spaced
from pcbias._measurements._cadence import Cadence, Moment
from pcbias._measurements._declaration import measurement
from pcbias._measurements._probe import Columns, Probe, Setup, Stack
from pcbias._store.meanings import int32, number
from pcbias._store.schemas import per_step

_ROWS = 2000
_MOST_PCS = 1000  # Or a third of the dimensions, if that is fewer.


@measurement(by="pcs")
class Projections(Probe):
    schema = per_step(
        "member, epoch and count of PCs",
        int32("pcs", "The number of top PCs that the test split is projected onto"),
        number("accuracy", "The accuracy on that projection"),
    )

    @staticmethod
    def extras(condition: Condition, preparer: Preparer) -> dict[str, np.ndarray]:
        count = min(_MOST_PCS, -(-preparer.dataset.x_train[0].size // 3))
        return {"projections": preparer.top_pcs(count)}

    def __init__(self, setup: Setup, cadence: Cadence) -> None:
        super().__init__(setup, cadence)
        x = setup.x["test"]
        self._components = x.new_tensor(setup.data.extras["projections"])
        self._mean = setup.x["train"].mean(0)
        self._along = (x - self._mean) @ self._components.T
        self._counts = log_spaced(len(self._components), 4)

    def read(self, moment: Moment, stack: Stack) -> Iterator[Columns]:
        import torch

        for pcs in map(int, self._counts):
            parts = self._along[:, :pcs].split(_ROWS)
            inputs = (torch.addmm(self._mean, part, self._components[:pcs]) for part in parts)
            guesses = torch.cat([stack.logits(x).argmax(1) for x in inputs], 1)
            accuracy = (guesses == self._setup.y["test"]).double().mean(1)
            yield {"pcs": pcs, "accuracy": accuracy}
