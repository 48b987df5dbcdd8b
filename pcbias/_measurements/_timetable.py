"""The step at which each epoch ends. Epochs may differ in length, and `steps` may cut the last."""

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from pcbias._conditions.condition import Condition
from pcbias._measurements._cadence import Moment


@dataclass(frozen=True)
class Timetable:
    ends: Sequence[int]  # By epoch, from the 0 of epoch 0.

    @classmethod
    def of(cls, condition: Condition, rows_in: Callable[[int], int]) -> Self:
        """`rows_in` gives the number of rows in an epoch. It is asked of epochs 1, 2 and so on."""
        ends, most = [0], condition.steps or math.inf
        for epoch in itertools.count(1) if condition.steps else range(1, condition.epochs + 1):
            steps = math.ceil(rows_in(epoch) / condition.batch_size)
            ends.append(int(min(ends[-1] + steps, most)))
            if ends[-1] == most:
                break
        return cls(ends)

    @property
    def epochs(self) -> int:
        return len(self.ends) - 1

    @property
    def steps(self) -> int:
        return self.ends[-1]

    def steps_in(self, epoch: int) -> int:
        return self.ends[epoch] - self.ends[epoch - 1]

    def moment(self, step: int) -> Moment:
        epoch = bisect.bisect_left(self.ends, step)
        return Moment(epoch, step, self.ends[epoch] == step, step == self.steps)
