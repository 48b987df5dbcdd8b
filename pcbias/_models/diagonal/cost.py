"""Rough sizes of a diagonal network's run."""

import math

from pcbias._models.base import Cost

RECORDS = 100  # The most steps at which a member is recorded.


class DiagonalCost(Cost):
    @property
    def steps(self) -> int:
        return self.condition.steps

    @property
    def seconds(self) -> float:
        c, d = self.condition, self._features
        if c.solver == "flow":
            return 0.05 + 2e-6 * d * d
        by_example = c.activation != "none" or c.batch_size < (
            self.outline.train if self.outline else 0
        )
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

    @property
    def disk(self) -> float:
        return 8.0 * RECORDS * (self._features + 7)

    @property
    def weight_bytes(self) -> float:
        return 8.0 * self.condition.depth * self._features

    @property
    def _features(self) -> int:
        c = self.condition
        return math.prod(self.data.shape) if c.scatter == "pixels" else c.features
