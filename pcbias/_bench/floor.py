"""The least time that a network-epoch could take, at this machine's measured speeds."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from pcbias._bench.cases import Case
from pcbias._bench.clock import Clock
from pcbias._conditions.condition import Condition
from pcbias._training.device import apply_precision, autocast, default_arithmetic
from pcbias._training.kernels import products
from pcbias._training.steps.fastest import fuses


@dataclass(frozen=True)
class Floor:
    seconds: float
    bound: str  # Bandwidth or arithmetic.
    bytes_per_second: float
    flops_per_second: float


def floor(case: Case) -> Floor:
    """Counts the products alone, by the cheaper of the class-space step and backpropagation."""
    c, cost, data = case.condition, case.cost, case.cost.data
    weights, forward, first = _sizes(case)
    steps, q = cost.steps_per_epoch, math.prod(case.shape)
    evaluated = data.train + data.test
    # Backpropagation is three products a layer, but takes no gradient of the inputs.
    training = (3 * forward - first) * data.train
    fused = case.device == "cpu" and fuses(c, case.classes, data.train)
    if c.linear:
        vectors = case.classes - (fused and c.part("loss").softmax)
        training = min(training, vectors * (3 * forward * steps + 2 * q * data.train))
    multiply_adds = training + evaluated * (case.classes * q if c.linear else forward)
    # A step reads the weights going down and going up. Writes are left out.
    stack = min(case.members, cost.stack(case.device == "cuda"))
    reads, block = 2 * weights, 4 * weights * stack
    if fused:  # It reads the last two layers once, and one member at a time.
        widths = q, *c.hidden, case.classes
        reads -= sum(a * b for a, b in itertools.pairwise(widths[-3:]))
        block = 4 * weights
    # The fused step reads a pixel as a byte.
    traffic = 4 * (reads * steps + q * (data.train / (4 if fused else 1) + evaluated / stack))
    speeds = _bandwidth(max(block, 2**24), case.device), _arithmetic(c.precision, case.device)
    times = {"bandwidth": traffic / speeds[0], "arithmetic": 2 * multiply_adds / speeds[1]}
    bound = max(times, key=times.__getitem__)
    return Floor(times[bound], bound, *speeds)


@torch.no_grad()
def _sizes(case: Case) -> tuple[int, int, int]:
    """Weights, and an example's multiply-adds in all the layers and in the first."""
    c = case.condition
    network = c.part("model").build(c, case.shape, case.classes, np.random.default_rng(0))
    x, weights, work = torch.zeros(1, math.prod(case.shape)), 0, []
    for layer in network.eval():
        x = layer(x)
        if isinstance(layer, nn.Linear | nn.Conv2d):
            weights += layer.weight.numel()
            work.append(x.numel() * layer.weight[0].numel())
    return weights, sum(work), work[0]


def _bandwidth(size: int, device: str) -> float:
    """Of reading as many bytes as the weights, so that the caches help as much as they can."""
    return size / _best(torch.ones(size // 4, device=device).sum, device)


@functools.cache
def _arithmetic(precision: str, device: str) -> float:
    side = 4096 if device == "cuda" else 768
    square = torch.rand(1, side, side, device=device)
    c = Condition(precision=precision)
    with default_arithmetic(), autocast(c, square.device):
        apply_precision(c, square.device)
        return 2 * side**3 / _best(lambda: products.times(square, square), device)


def _best(work: Callable[[], object], device: str) -> float:
    clocks = [Clock(device) for _ in range(20)]
    for clock in clocks:
        with clock.phase("train"):
            work()
    return min(clock.seconds["train"] for clock in clocks)
