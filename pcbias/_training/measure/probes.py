"""Measurements that work on any network, by showing it other inputs or reading its features."""

import numpy as np
import torch

from pcbias._data.spectrum import log_spaced
from pcbias._theory.example_scores import NEIGHBOUR_COUNTS, neighbours_agree
from pcbias._training.measure.base import Measure, Setup
from pcbias._training.steps.learner import Learner

_ROWS = 2000


class Projections(Measure):
    """Accuracy after each epoch on the test split, projected to the top few PCs.

    The counts are 1, 10, 100 and 1,000, or as evenly spaced up to the most that there are.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        assert setup.data.components is not None
        x = setup.x["test"]
        self._components = setup.on_device(setup.data.components).to(x)
        self._mean = setup.x["train"].mean(0)
        self._along = (x - self._mean) @ self._components.T
        self._counts = log_spaced(len(self._components), 4)

    def after_epoch(self, epoch: int, learner: Learner) -> None:
        for pcs in map(int, self._counts):
            parts = self._along[:, :pcs].split(_ROWS)
            inputs = (torch.addmm(self._mean, part, self._components[:pcs]) for part in parts)
            guesses = torch.cat([learner.logits(x).argmax(1) for x in inputs], 1)
            accuracy = (guesses == self._setup.y["test"]).double().mean(1)
            self._add(step=epoch * self._setup.steps_per_epoch, pcs=pcs, accuracy=accuracy)


class Penultimate(Measure):
    """Each training example's discriminability in the trained network's last hidden layer."""

    def after_epoch(self, epoch: int, learner: Learner) -> None:
        setup = self._setup
        if epoch < setup.condition.epochs:
            return
        # A member that has blown up is stored as diverged, and its rows are dropped.
        features = learner.features(setup.x["train"]).float().nan_to_num(0, 0, 0).cpu().numpy()
        agree = np.stack([neighbours_agree(each, setup.data.y_train) for each in features])
        for k in NEIGHBOUR_COUNTS:
            shares = torch.from_numpy(agree[:, :, :k].mean(axis=2))
            self._add(step=epoch * setup.steps_per_epoch, neighbours=k, discriminability=shares)
