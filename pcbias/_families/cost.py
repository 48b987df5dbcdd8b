"""Rough sizes of a member: its time on one core, its memory, and its room on disk.

They order the work, size its blocks and weight the progress bar. No result depends on them.
"""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass

from pcbias._spec.settings import Condition

# For a 32×32 image: parameters, multiply-adds in a forward pass, and activations.
_CONVOLUTIONAL = {
    "stvgg": (1.2e6, 4.5e7, 3e5),
    "linear-stvgg": (1.2e6, 4.5e7, 1.5e5),
    "vgg19": (2e7, 4e8, 1e6),
}
_UNKNOWN = (1e7, 4e7, 3e5)  # A network of the user's own.
_MULTIPLY_ADDS_PER_SECOND = 2e10
# Ten members lie in one file. A block that divides ten or is made of tens leaves whole files.
_STACK_SIZES = (1, 2, 5, 10, 20, 50)
_STACK_BYTES = 8e6  # A stack that outgrows the cache is slower than its members one by one.
_TINY_STACK_BYTES = 3.2e6  # Past ten members, only networks that are mostly overhead still gain.
_GPU_STACK_BYTES = 5e8
_GPU_STREAMS_BYTES = 7e8  # For convolutional networks, each on a CUDA stream of its own.
_RECORD_BYTES = 1e8
_SMALL_TRIAL_BYTES = 2.5e9  # Four of these, each with its CUDA context, fit on a 16 GB card.


@dataclass(frozen=True)
class Cost:
    condition: Condition
    shape: tuple[int, ...]
    classes: int
    train: int
    test: int

    @property
    def seconds(self) -> float:
        c = self.condition
        parameters, forward, _ = self._network
        steps = math.ceil(self.train / c.batch_size)
        if c.linear:
            vectors = min(self.classes + 2 * c.dense, c.batch_size)  # Thin products wait on memory.
            work = 3 * forward * vectors * steps + 40 * self.train * math.prod(self.shape)
        else:
            work = forward * (4 * self.train + self.test) + 30 * parameters * steps
        return c.epochs * (work / _MULTIPLY_ADDS_PER_SECOND + 2e-5 * steps)

    @property
    def memory(self) -> float:
        """Bytes that one member can't do without."""
        parameters, _, activations = self._network
        c = self.condition
        copies = 4 if c.optimizer == "adamw" else 3 if c.momentum else 2
        numbers = copies * parameters + activations * (self.classes if c.linear else c.batch_size)
        return numbers * (8 if c.dtype == "float64" else 4) + self._verdicts

    def stack(self, on_gpu: bool) -> int:
        """How many members train together."""
        c = self.condition
        if on_gpu and c.convolutional:
            return _largest(min(10, _GPU_STREAMS_BYTES / self.memory))
        if not c.dense:
            return 1
        parameters, _, activations = self._network
        per_example = math.prod(self.shape) + (0 if c.linear else 2 * activations)
        touched = 4 * (parameters + c.batch_size * per_example)
        recorded = 3 * self._verdicts + 16 * self.classes * (self.train + self.test)
        on_cpu = max(min(10, _STACK_BYTES / touched), _TINY_STACK_BYTES / touched)
        most = _GPU_STACK_BYTES / touched if on_gpu else on_cpu
        return _largest(min(most, _RECORD_BYTES / recorded))

    def gpu_share(self, members: int) -> float:
        """The part of a card that a block asks for. VGG-19 keeps a whole one busy."""
        data = 4 * (self.train + self.test) * math.prod(self.shape)
        # A stream caches memory for ordinary steps, for its graphs, and for evaluation.
        copies = 3 if self.condition.convolutional else 1
        small = data + copies * members * self.memory < _SMALL_TRIAL_BYTES
        return 0.25 if small and self.condition.model != "vgg19" else 1.0

    def disk(self, measurements: Collection[str]) -> float:
        size = self._verdicts + 20 * (self.train + self.test)
        if "penultimate" in measurements:
            size += 5 * self.train
        if "convergence" in measurements:
            steps = math.ceil(self.train / self.condition.batch_size) * self.condition.epochs
            rank = min(self.train, math.prod(self.shape))
            size += 3.7 * (math.log2(steps) + 2.5) * (self.classes + 1) * rank
        return size

    @property
    def _verdicts(self) -> float:
        """In bytes, at a bit each."""
        return (self.condition.epochs + 1) * (self.train + self.test) / 8

    @property
    def _network(self) -> tuple[float, float, float]:
        c = self.condition
        if c.dense:
            widths = (math.prod(self.shape), *c.hidden, self.classes)
            parameters = sum(a * b for a, b in itertools.pairwise(widths))
            return parameters, parameters, sum(widths[1:])
        parameters_32, forward, activations = _CONVOLUTIONAL.get(c.model, _UNKNOWN)
        area = max(self.shape[1] * self.shape[2] / 32**2, 1 if c.model == "vgg19" else 0.25)
        scale = c.filter_scale
        work = (forward * scale**2 + 50 * activations * scale) * area  # Narrow ones wait on memory.
        return parameters_32 * scale**2, work, activations * scale * area


def _largest(most: float) -> int:
    return max(size for size in _STACK_SIZES if size == 1 or size <= most)
