"""How many CPUs this job was given, which may be far fewer than its machine has."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from threadpoolctl import threadpool_info, threadpool_limits

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def allowed() -> int:
    """The least of the affinity mask, the cgroups' quotas and Slurm's allocation."""
    mask = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    limits = [len(mask) or os.cpu_count() or 1, *_quotas()]
    slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    if slurm.isdecimal():
        limits.append(int(slurm))
    return max(1, min(limits))


def limited_threads() -> contextlib.AbstractContextManager[object]:
    """For the head's own algebra. BLAS knows of the affinity mask alone."""
    most = allowed()
    return threadpool_limits(
        {p["prefix"]: most for p in threadpool_info() if p["num_threads"] > most}
    )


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
