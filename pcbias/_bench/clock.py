"""Splits a run's time into building, training and recording."""

import contextlib
import time
from collections.abc import Iterator

import torch


class Clock:
    """Time counts for the innermost phase alone."""

    def __init__(self, device: str) -> None:
        self.seconds = {"build": 0.0, "train": 0.0, "record": 0.0}
        self._device = device
        self._phases: list[str] = []
        self._last = 0.0

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self._lap()
        self._phases.append(name)
        yield
        self._lap()
        self._phases.pop()

    def _lap(self) -> None:
        if self._device == "cuda":
            torch.cuda.synchronize()
        now = time.perf_counter()
        if self._phases:
            self.seconds[self._phases[-1]] += now - self._last
        self._last = now
