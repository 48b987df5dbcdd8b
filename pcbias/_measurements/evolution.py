"""The weights along the top PCs, beside Eq. 4's and Eq. 5's from the same initialisation.

Both are w_j ← w_j - μ A (d_j w_j - m_j). Eq. 4 takes A as Σ α_l β_l · I throughout, and Eq. 5
takes the network's own Σ β_l A_l at each step.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from pcbias._conditions.condition import Condition
from pcbias._data.prepare import Preparer
from pcbias._data.spectrum import UNCENTRED
from pcbias._measurements._cadence import Cadence, Moment
from pcbias._measurements._declaration import measurement
from pcbias._measurements._probe import Columns, Probe, Setup, Stack
from pcbias._measurements._stored import exploded
from pcbias._measurements.gradient_scale import above
from pcbias._store.meanings import list_of
from pcbias._store.schemas import per_step
from pcbias._theory.scales import scales
from pcbias._theory.scope import follows_eq4_unlinearised

if TYPE_CHECKING:
    from torch import Tensor

_PCS = 100
_COLUMNS = {
    "weights": "The product of the layers",
    "eq4": "Its forecast from the same start, with the gradient's scale held constant (Eq. 4)",
    "eq5": "Its forecast with the network's own scale at each step (Eq. 5)",
}


@measurement(steps="log")
class Evolution(Probe):
    schema = per_step(
        "member and recorded step",
        *(
            list_of(pa.list_(pa.float64()), name, f"{meaning}, by class and top uncentred PC")
            for name, meaning in _COLUMNS.items()
        ),
    )

    @staticmethod
    def suits(condition: Condition) -> bool:
        return follows_eq4_unlinearised(condition) and not condition.transformed

    @staticmethod
    def extras(condition: Condition, preparer: Preparer) -> dict[str, np.ndarray]:
        return {"basis": preparer.spectrum(UNCENTRED).directions}

    @staticmethod
    def tidy(files: Iterable[pa.Table], condition: Condition) -> Iterable[pa.Table]:
        return exploded(files, list(_COLUMNS), output=0, pc=1)

    def __init__(self, setup: Setup, cadence: Cadence) -> None:
        import torch

        super().__init__(setup, cadence)
        self._basis = torch.tensor(
            setup.data.extras["basis"][:_PCS], device=setup.x["train"].device
        )
        along = torch.cat([x.double() @ self._basis.T for x in setup.x["train"].split(2048)])
        self._d, self._m = along.square().mean(0), setup.one_hot().T @ along / len(along)
        self._scales = scales(setup.condition, self._basis.shape[1], setup.data.classes)

    def read(self, moment: Moment, stack: Stack) -> Iterator[Columns]:
        yield {"weights": self._weights(stack), **self._carried}

    def needs(self, moment: Moment) -> bool:
        return True  # Eq. 5 reads the layers at every step, whatever the cadence.

    def observe(self, moment: Moment, stack: Stack) -> None:
        import torch

        if moment.step == 0:
            self._carried = dict.fromkeys(("eq4", "eq5"), self._weights(stack))
        super().observe(moment, stack)
        eq4, eq5 = self._carried["eq4"], self._carried["eq5"]
        terms = zip(self._scales.beta, above(stack.layers()), strict=True)
        a = torch.stack([float(beta) * s @ s.mT for beta, s in terms]).sum(0).double()
        lr = self._setup.condition.lr_at(moment.step, self._setup.timetable.steps)
        self._carried = {
            "eq4": eq4 - lr * self._scales.gain * (self._d * eq4 - self._m),
            "eq5": eq5 - lr * a @ (self._d * eq5 - self._m),
        }

    def _weights(self, stack: Stack) -> "Tensor":
        return stack.compact().double() @ self._basis.T
