"""An epoch's steps as CUDA graphs, since a small network waits on launches and not on arithmetic.

The epoch's rows, moves and rates lie on the card, with a counter of the steps taken. A graph looks
up its own steps there, gathers their batches and advances the counter. So one capture serves the
whole run, under any schedule.

An epoch is cut into windows of a fixed number of steps, and a window is one graph. A window that a
measurement or the epoch's end cuts short takes the same steps from a graph of one step.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from pcbias._conditions.condition import Condition
from pcbias._training.batches import Batches
from pcbias._training.optimisers import representable
from pcbias._training.seeds import Seeds
from pcbias._training.steps.cuda_graphs import Graphs
from pcbias._training.steps.deferred import WINDOW, DeferredLinear
from pcbias._training.steps.learner import Learner


class Replay:
    def __init__(self, learner: Learner, batches: Batches, condition: Condition) -> None:
        self._learner, self._batches, self._condition = learner, batches, condition
        self._deferred = learner if isinstance(learner, DeferredLinear) else None
        self._window = WINDOW if condition.dense else 1  # A CNN's step far outlasts a launch.
        self._graphs = Graphs(learner.generators)
        self._by_step: dict[str, Tensor] = {}  # The graphs read these, so they never move.
        self._counter = torch.zeros(1, dtype=torch.int64, device="cuda")
        self._taken = self._length = 0  # The counter's value, and the steps in an epoch.

    def start(self, epoch: int, seeds: Sequence[Seeds], rates: Sequence[float]) -> None:
        by_step, c = self._batches.draw(epoch, seeds), self._condition
        if not c.constant_lr:  # A constant rate is a number in the graph, which is cheaper.
            dtype = getattr(torch, c.dtype)
            finite = [representable(rate, dtype) for rate in rates]
            by_step["rates"] = torch.tensor(finite, dtype=dtype, device="cuda")
        for name, values in by_step.items():
            # Under `steps`, the last epoch may have fewer rates than the first.
            self._by_step.setdefault(name, values)[: len(values)].copy_(values)
        self._counter.zero_()
        self._taken, self._length = 0, len(rates)

    def run_until(self, stop: int) -> None:
        """Until so many of the epoch's steps are taken. The networks can then be read."""
        while self._taken < stop:
            whole = self._taken % self._window == 0 and self._taken + self._window <= stop
            steps = self._window if whole else 1
            self._graphs.run(steps, functools.partial(self._take, steps))
            self._taken += steps
            if not whole and (self._taken % self._window == 0 or self._taken == self._length):
                self._end_window()
        if self._deferred:
            self._deferred.publish()

    def _take(self, steps: int) -> None:
        places = self._counter + torch.arange(steps, device="cuda")
        own = {name: values.index_select(0, places) for name, values in self._by_step.items()}
        rates = own.pop("rates", None)
        for i, (x, targets) in enumerate(self._batches.gather(**own)):
            self._learner.step(x, targets, self._condition.lr if rates is None else rates[i])
        self._counter.add_(steps)
        if steps == self._window:
            self._end_window()

    def _end_window(self) -> None:
        if self._deferred:
            self._deferred.fold()
