"""The weights along the top PCs, beside what Eqs. 4 and 5 make of the same start.

Both are w_j ← w_j - μ A (d_j w_j - m_j). Eq. 4 takes A as Σ α_l β_l · I throughout, and Eq. 5
takes the network's own Σ β_l A_l at each step.
"""

from typing import TYPE_CHECKING

import pyarrow as pa

from pcbias._data.spectrum import UNCENTRED
from pcbias._measurements._linear import above, in_theory
from pcbias._measurements._measurement import Measurement, exploded
from pcbias._measurements._probe import Probe, Setup
from pcbias._store.schemas import per_step
from pcbias._theory.scales import scales

if TYPE_CHECKING:
    from torch import Tensor

    from pcbias._training.steps.learner import Learner

_PCS = 100
_COLUMNS = ("weights", "eq4", "eq5")


class Evolution(Probe):
    schema = per_step(**dict.fromkeys(_COLUMNS, pa.list_(pa.list_(pa.float64()))))

    def __init__(self, setup: Setup) -> None:
        import torch

        super().__init__(setup)
        self._basis = torch.tensor(
            setup.data.extras["basis"][:_PCS], device=setup.x["train"].device
        )
        along = torch.cat([x.double() @ self._basis.T for x in setup.x["train"].split(2048)])
        self._d, self._m = along.square().mean(0), setup.one_hot().T @ along / len(along)
        self._scales = scales(setup.condition, self._basis.shape[1], setup.data.classes)

    def reads_at(self, step: int) -> bool:
        return True

    def after_step(self, step: int, learner: "Learner") -> None:
        import torch

        if step == 0:
            self._carried = dict.fromkeys(("eq4", "eq5"), self._weights(learner))
        eq4, eq5 = self._carried["eq4"], self._carried["eq5"]
        if self._due(step):
            self._add(step=step, weights=self._weights(learner), eq4=eq4, eq5=eq5)
        terms = zip(self._scales.beta, above(learner.layers()), strict=True)
        a = torch.stack([float(beta) * s @ s.mT for beta, s in terms]).sum(0).double()
        lr = self._setup.condition.lr_at(step, self._setup.steps_per_epoch)
        self._carried = {
            "eq4": eq4 - lr * self._scales.gain * (self._d * eq4 - self._m),
            "eq5": eq5 - lr * a @ (self._d * eq5 - self._m),
        }

    def _weights(self, learner: "Learner") -> "Tensor":
        return learner.compact().double() @ self._basis.T


MEASUREMENT = Measurement(
    "evolution",
    Evolution,
    suits=lambda c: in_theory(c) and not c.transformed,
    extras=lambda _, preparer: {"basis": preparer.spectrum(UNCENTRED).directions},
    tidy=exploded(_COLUMNS, output=0, pc=1),
)
