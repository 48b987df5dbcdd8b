"""What ten times the examples, epochs or members costs in time and in memory."""

import dataclasses
import multiprocessing
import resource
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from pcbias._bench import sides
from pcbias._bench.cases import DIGITS, Case
from pcbias._bench.clock import Clock

BASE = dataclasses.replace(
    DIGITS,
    name="Scaling",
    condition=dataclasses.replace(DIGITS.condition, epochs=20),
    members=50,  # A whole block, so that more members gain nothing from a fuller one.
    examples=1500,
)


@dataclass(frozen=True)
class Point:
    examples: int
    epochs: int
    members: int
    seconds: float
    ratio: float  # To the base.
    peak_bytes: int  # Of the whole process, torch included.


def tenfold(base: Case) -> list[Case]:
    longer = dataclasses.replace(base.condition, epochs=10 * base.condition.epochs)
    return [
        dataclasses.replace(base, examples=10 * base.examples),
        dataclasses.replace(base, condition=longer),
        dataclasses.replace(base, members=10 * base.members),
    ]


def scaling(base: Case, repeats: int) -> list[Point]:
    """The base and then each `tenfold`.

    A shared machine's speed wanders by more than the effect sought. So each larger case is held
    against five runs of the base before it and five after, which together last as long as it does.
    """
    cases = [base, *tenfold(base)]
    _seconds(base)  # Warm up.
    small, large = [_mean_of_five(base)], []
    for case in cases[1:] * repeats:
        large.append(_seconds(case))
        small.append(_mean_of_five(base))
    ratios = [time / statistics.mean(small[i : i + 2]) for i, time in enumerate(large)]
    median, kinds = statistics.median, len(cases) - 1
    times = [(median(small), 1.0)]
    times += [(median(large[i::kinds]), median(ratios[i::kinds])) for i in range(kinds)]
    return [
        Point(case.examples, case.condition.epochs, case.members, seconds, ratio, peak)
        for case, (seconds, ratio), peak in zip(cases, times, _peaks(cases), strict=True)
    ]


def _mean_of_five(case: Case) -> float:
    return statistics.mean(_seconds(case) for _ in range(5))


def _seconds(case: Case) -> float:
    clock = Clock("cpu")
    sides.ours(case.condition, case.noise(case.examples), case.members, "cpu", clock)
    return sum(clock.seconds.values())


def _peaks(cases: list[Case]) -> list[int]:
    """Each in a new process, since a peak can't be reset."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        return [pool.submit(_peak_bytes, case, torch.get_num_threads()).result() for case in cases]


def _peak_bytes(case: Case, threads: int) -> int:
    torch.set_num_threads(threads)
    _seconds(case)
    if sys.platform == "linux":  # There, getrusage starts from the parent's peak.
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
