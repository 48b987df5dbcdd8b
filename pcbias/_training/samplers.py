"""The sampler seam: which training rows a member sees in an epoch, and in what order."""

import math
from abc import ABC, abstractmethod

import numpy as np

from pcbias._spec.settings import Condition
from pcbias._training.seeds import Seeds


class Sampler(ABC):
    """Every member and epoch gets `size` rows, so that members can be stacked."""

    size: int
    each_row_once = False  # If so, a full batch is the data as they lie.

    @abstractmethod
    def rows(self, seeds: Seeds, epoch: int) -> np.ndarray:
        """Indices [size]. They may depend on the member's seeds and the epoch, and on no state."""

    def steps(self, batch_size: int) -> int:
        return math.ceil(self.size / batch_size)


class Permutation(Sampler):
    each_row_once = True

    def __init__(self, examples: int) -> None:
        self.size = examples

    def rows(self, seeds: Seeds, epoch: int) -> np.ndarray:
        return seeds.order(epoch, self.size)


def sampler_for(condition: Condition, labels: np.ndarray) -> Sampler:
    return Permutation(len(labels))
