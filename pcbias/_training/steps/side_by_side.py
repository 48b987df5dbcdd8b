"""Networks that each have their own step. On a GPU each has a stream, so their kernels overlap.

Unlike stacked weights, this needs no grouped convolutions, and members share no dropout or batch
norm, because they share nothing.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from pcbias._training.optimisers import Rate
from pcbias._training.steps.cuda_graphs import cuda_stream
from pcbias._training.steps.learner import Learner

_Result = TypeVar("_Result")


class SideBySide(Learner):
    def __init__(self, members: Sequence[Learner], device: torch.device) -> None:
        self._members = members
        self._streams = [cuda_stream(i) for i in range(len(members)) if device.type == "cuda"]
        self.generators = [generator for member in members for generator in member.generators]

    def step(self, x: Tensor, targets: Tensor, lr: Rate) -> None:
        self._each(lambda i, member: member.step(x[i : i + 1], targets[i : i + 1], lr))

    def logits(self, x: Tensor) -> Tensor:
        return torch.cat(self._each(lambda _, member: member.logits(x)))

    def jacobian(self, x: Tensor) -> Tensor:
        return torch.cat([member.jacobian(x) for member in self._members])

    def compact(self) -> Tensor:
        return torch.cat(self._each(lambda _, member: member.compact()))

    def layers(self) -> list[Tensor]:
        each = (member.layers() for member in self._members)
        return [torch.cat(weights) for weights in zip(*each, strict=True)]

    def features(self, x: Tensor) -> Tensor:
        return torch.cat(self._each(lambda _, member: member.features(x)))

    def tensors(self) -> list[Tensor]:
        return [tensor for member in self._members for tensor in member.tensors()]

    def seed(self, seeds: Iterable[int]) -> None:
        for member, seed in zip(self._members, seeds, strict=True):
            member.seed([seed])

    def state(self) -> Any:
        return [member.state() for member in self._members]

    def restore(self, state: Any) -> None:
        for member, own in zip(self._members, state, strict=True):
            member.restore(own)

    def _each(self, work: Callable[[int, Learner], _Result]) -> list[_Result]:
        """Fork from the current stream and join it again, which a CUDA graph can capture.

        No stream works outside a fork and its join, so none can reuse memory that another reads.
        """
        if not self._streams:
            return [work(i, member) for i, member in enumerate(self._members)]
        trunk, results = torch.cuda.current_stream(), []
        # Join after an error too, or the capture's own error would hide that memory ran out.
        with contextlib.ExitStack() as joins:
            for i, (member, stream) in enumerate(zip(self._members, self._streams, strict=True)):
                stream.wait_stream(trunk)
                joins.callback(trunk.wait_stream, stream)
                with torch.cuda.stream(stream):
                    results.append(work(i, member))
        return results
