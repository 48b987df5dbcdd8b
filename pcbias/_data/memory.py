"""Refuses data that couldn't be prepared in this machine's memory."""

import math
import os
from pathlib import Path

from pcbias._base.errors import InputError
from pcbias._data.dataset import is_image

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def needed(shape: tuple[int, ...], itemsize: int, train: int, test: int) -> int:
    """Bytes for the raw, standardised and trained copies, and for the decomposition."""
    q = math.prod(shape)
    rank = min(train, q)
    return (itemsize + 8 + 4) * q * (train + test) + 24 * rank**2 + 16 * rank * q


def limit() -> int:
    """All of the memory, not what is free, so that the answer is the same from run to run."""
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(machine, _slurm_allocation() or machine, *_cgroup_limits())


def check(origin: str, shape: tuple[int, ...], itemsize: int, train: int, test: int) -> None:
    need, have = needed(shape, itemsize, train, test), limit()
    if need <= have:
        return
    # A remedy aims at half of the memory, which leaves room for the workers.
    counts = [n * 10**power for power in range(9, 0, -1) for n in (5, 2, 1)]
    remedies = [
        f"--subsample {n}" for n in counts if needed(shape, itemsize, n, min(n, test)) <= have / 2
    ][:1]
    if is_image(shape):
        remedies += [
            f"--image-size {side}"
            for side in (128, 96, 64, 48, 32, 16, 8)
            if needed((shape[0], side, side), max(itemsize, 4), train, test) <= have / 2
        ][:1]
    raise InputError(
        f"{origin}: {train + test:,} examples of {math.prod(shape):,} values need about "
        f"{need / 1e9:,.1f} GB of memory, and there are {have / 1e9:,.1f} GB. "
        f"Use {' or '.join(remedies) or '--subsample N with --image-size N'}, "
        "or choose fewer classes with --classes A,B."
    )


def _slurm_allocation() -> int:
    """What the job asked for on this node, or 0. Not every Slurm enforces it with a cgroup."""
    per_node, per_cpu, cpus = (
        int(os.environ.get(f"SLURM_{name}") or 0)
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return (per_node or per_cpu * cpus) * 2**20


def _cgroup_limits() -> list[int]:
    """The limits on this process's group and on those above it, under cgroups v1 or v2."""
    files = []
    for line in _text(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(group.lstrip("/"))
            files += [_CGROUPS / controllers / folder / name for folder in (own, *own.parents)]
    return [int(text) for text in map(_text, files) if text.isdigit()]


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
