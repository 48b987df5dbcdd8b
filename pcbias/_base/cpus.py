"""How many CPUs this job was given, which may be far fewer than its machine has."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from threadpoolctl import threadpool_info, threadpool_limits

A = TypeVar("A")
B = TypeVar("B")
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def allowed() -> int:
    """The least of the affinity mask, the cgroups' quotas and Slurm's allocation."""
    mask = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    limits = [len(mask) or os.cpu_count() or 1, *_quotas()]
    slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    if slurm.isdecimal():
        limits.append(int(slurm))
    return max(1, min(limits))


def limited_threads(share: int = 1) -> contextlib.AbstractContextManager[object]:
    """For one of `share` threads of algebra. BLAS knows of the affinity mask alone."""
    most = max(1, allowed() // share)
    return threadpool_limits(
        {p["prefix"]: most for p in threadpool_info() if p["num_threads"] > most}
    )


def side_by_side(work: Callable[[A], B], items: Sequence[A], most: int) -> list[B]:
    """On up to `most` threads, which share out the CPUs."""
    if (threads := min(most, allowed())) == 1:
        return list(map(work, items))
    with limited_threads(threads), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def _quotas() -> Iterator[int]:
    """On this process's group and on those above it, under cgroups v1 or v2."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = Path(group.lstrip("/"))
        for folder in (_CGROUPS / controllers / each for each in (own, *own.parents)):
            with contextlib.suppress(OSError):
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                if quota.isdecimal():  # No limit is written as max, or as -1.
                    yield int(quota) // int(period)
