"""Steps replayed as CUDA graphs, since a small network waits on launches and not on arithmetic.

A graph repeats the same kernels on the same memory. So a step may keep no state in Python, and
each learning rate needs a graph of its own. Freeing one also frees the cuBLAS
workspace that they share, so they go together, and a process trains one block at a time.
"""

import functools
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pcbias._training.steps.learner import Learner

# Ordinary steps come first, so that cuDNN and cuBLAS set themselves up outside a graph. They also
# mean that a rate which changes every few steps is never captured.
_WARM_UP = 3


@functools.cache
def cuda_stream(name: object) -> torch.cuda.Stream:
    """The same one for every block, since each stream keeps a workspace and a cache of memory."""
    return torch.cuda.Stream()


class Graphs:
    """The CUDA calls."""

    def __init__(self) -> None:
        self._stream = cuda_stream("capture")

    def run(self, work: Callable[[], None]) -> None:
        """On the stream that captures, since the libraries keep a workspace for each stream."""
        trunk = torch.cuda.current_stream()
        self._stream.wait_stream(trunk)
        with torch.cuda.stream(self._stream):
            work()
        trunk.wait_stream(self._stream)

    def capture(
        self, work: Callable[[], None], generators: Sequence[torch.Generator]
    ) -> Callable[[], None]:
        """Record the work without doing it. A replay draws from where each generator then is."""
        graph = torch.cuda.CUDAGraph()
        # torch 2.9 must be told of the generators. Later versions find them, and warn if told.
        for generator in generators if hasattr(graph, "register_generator_state") else ():
            with warnings.catch_warnings(action="ignore"):
                graph.register_generator_state(generator)
        with torch.cuda.graph(graph, stream=self._stream):
            work()
        return graph.replay


class Replay:
    """Call it in place of a learner's `step`."""

    def __init__(self, learner: Learner, graphs: Graphs) -> None:
        self._learner, self._graphs = learner, graphs
        self._lr: float | None = None
        self._taken = 0  # Steps at that rate.
        self._captured: tuple[Callable[[], None], Tensor, Tensor] | None = None

    def __call__(self, x: Tensor, targets: Tensor, lr: float) -> None:
        if lr != self._lr:  # The schedule never returns to a rate, so its graph is freed.
            self._lr, self._taken, self._captured = lr, 0, None
        self._taken += 1
        if self._taken <= _WARM_UP:
            self._graphs.run(lambda: self._learner.step(x, targets, lr))
            return
        if not self._captured:
            fixed, learner = (x.clone(), targets.clone()), self._learner
            replay = self._graphs.capture(lambda: learner.step(*fixed, lr), learner.generators)
            self._captured = replay, *fixed
        replay, fixed_x, fixed_targets = self._captured
        fixed_x.copy_(x)
        fixed_targets.copy_(targets)
        replay()
