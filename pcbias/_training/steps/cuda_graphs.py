"""Runs work that repeats as a CUDA graph, which is one launch in place of one for each kernel.

A graph repeats the same kernels on the same memory, so the work may keep no state in Python.
Freeing a graph also frees the cuBLAS workspace that all of them share. So a block's graphs are
freed together, and a process trains one block at a time.
"""

import functools
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

import torch

_WARM_UP = 3  # Ordinary runs, in which cuDNN and cuBLAS set themselves up outside a graph.


@functools.cache
def cuda_stream(name: object) -> torch.cuda.Stream:
    """The same one for every block, since each stream keeps a workspace and a cache of memory."""
    return torch.cuda.Stream()


class Graphs:
    """A replay draws from where each of the `generators` then is."""

    def __init__(self, generators: Sequence[torch.Generator]) -> None:
        self._generators, self._stream = generators, cuda_stream("capture")
        self._runs: Counter[Hashable] = Counter()
        self._captured: dict[Hashable, torch.cuda.CUDAGraph] = {}

    def run(self, name: Hashable, work: Callable[[], None]) -> None:
        """All work of one name must be the same."""
        self._runs[name] += 1
        if self._runs[name] <= _WARM_UP:
            self._run_ordinarily(work)
            return
        if name not in self._captured:
            self._captured[name] = self._capture(work)
        self._captured[name].replay()

    def _run_ordinarily(self, work: Callable[[], None]) -> None:
        """On the stream that captures, since the libraries keep a workspace for each stream."""
        trunk = torch.cuda.current_stream()
        self._stream.wait_stream(trunk)
        with torch.cuda.stream(self._stream):
            work()
        trunk.wait_stream(self._stream)

    def _capture(self, work: Callable[[], None]) -> torch.cuda.CUDAGraph:
        """Records the work without doing it."""
        graph = torch.cuda.CUDAGraph()
        # torch 2.9 must be told of the generators. Later versions find them, and warn if told.
        for generator in self._generators if hasattr(graph, "register_generator_state") else ():
            with warnings.catch_warnings(action="ignore"):
                graph.register_generator_state(generator)
        with torch.cuda.graph(graph, stream=self._stream):
            work()
        return graph
