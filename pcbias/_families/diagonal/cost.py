"""Rough sizes of a diagonal network's run, as `_cost` gives them for classifiers."""

import math
from collections.abc import Collection

from pcbias._families.cost import Cost

RECORDS = 100  # At most, of one member.


class DiagonalCost(Cost):
    @property
    def seconds(self) -> float:
        c, d = self.condition, self._features
        if c.solver == "flow":
            return 0.05 + 2e-6 * d * d
        by_example = c.activation != "none" or c.batch_size < self.train
        work = 20 * c.batch_size * d * (1 if c.activation == "none" else c.depth)
        return c.steps * (2e-6 + (work if by_example else d * d + 20 * c.depth * d) / 2e9)

    @property
    def memory(self) -> float:
        c, d = self.condition, self._features
        activations = 3 * c.depth * c.batch_size * d * (c.activation != "none")
        return 8.0 * (2 * d * d + (4 * c.depth + 1) * RECORDS * d + activations)

    def stack(self, on_gpu: bool) -> int:
        """Small problems share Python's overhead."""
        return 50 if self.seconds < 0.05 and self.memory < 1e7 else 10 if self.memory < 2e8 else 1

    def gpu_share(self, members: int) -> float:
        return 0.0

    def disk(self, measurements: Collection[str]) -> float:
        return 8.0 * RECORDS * (self._features + 7)

    @property
    def _features(self) -> int:
        c = self.condition
        return math.prod(self.shape) if c.scatter == "pixels" else c.features
