"""Each training example's discriminability in the trained network's last hidden layer."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from pcbias._measurements._measurement import Measurement, exploded
from pcbias._measurements._probe import Probe
from pcbias._store.schemas import per_step
from pcbias._theory.example_scores import NEIGHBOUR_COUNTS, neighbours_agree

if TYPE_CHECKING:
    from pcbias._training.steps.learner import Learner


class Penultimate(Probe):
    schema = per_step(neighbours=pa.int32(), discriminability=pa.list_(pa.float32()))

    def rehearse(self, learner: "Learner") -> None:
        learner.features(self._setup.x["train"][:3])

    def after_epoch(self, epoch: int, learner: "Learner") -> None:
        import torch

        setup = self._setup
        if epoch < setup.condition.epochs:
            return
        # A member that has blown up is stored as diverged, and its rows are dropped.
        features = learner.features(setup.x["train"]).float().nan_to_num(0, 0, 0).cpu().numpy()
        agree = np.stack([neighbours_agree(each, setup.data.y_train) for each in features])
        for k in NEIGHBOUR_COUNTS:
            shares = torch.from_numpy(agree[:, :, :k].mean(axis=2))
            self._add(step=epoch * setup.steps_per_epoch, neighbours=k, discriminability=shares)


MEASUREMENT = Measurement(
    "penultimate",
    Penultimate,
    suits=lambda c: c.classifier and not c.linear,
    disk=lambda cost: 5 * cost.data.train,
    tidy=exploded(["discriminability"], example=0),
)
