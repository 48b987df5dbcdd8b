"""How many CPUs and GPUs a cluster has, or its autoscaler can add."""

import dataclasses
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import yaml
from ray._private.state import state

from pcbias._base.errors import Error
from pcbias._run.block import Block

_WAIT_FOR_WORKERS = 600  # Seconds. A lab machine's first start includes installing torch.


@dataclass(frozen=True)
class Capacity:
    """The cluster's resources at its largest."""

    cpus: float
    gpus: float
    cpus_a_card: float = math.inf  # On the node that has the fewest.

    def spread(self, blocks: list[Block]) -> list[Block]:
        """The blocks, with shares of a card that leave no card idle while another is shared.

        Ray fills one card before the next. So no more trials may fit on a card than there are
        blocks and CPUs for on every card.
        """
        if not (on_cards := sum(block.gpus > 0 for block in blocks)):
            return blocks
        # Ray counts in ten-thousandths, so a share is rounded down to those.
        least = 10_000 // max(1, int(min(on_cards / self.gpus, self.cpus_a_card))) / 10_000
        return [dataclasses.replace(b, gpus=max(b.gpus, least)) if b.gpus else b for b in blocks]

    def slots(self, gpu_share: float) -> int:
        """How many trials can run at once. Each takes a CPU."""
        return int(min(self.cpus, self.gpus / gpu_share) if gpu_share and self.gpus else self.cpus)


def capacity_of(nodes: list[dict[str, float]], config: dict[str, Any]) -> Capacity:
    """From the live nodes' resources, and the node types of the launcher's file."""
    growable = []
    for name, kind in config.get("available_node_types", {}).items():
        most = min(kind.get("max_workers", 0), config.get("max_workers", float("inf")))
        if name != config.get("head_node_type") and most:
            growable.append({key: most * n for key, n in kind.get("resources", {}).items()})

    def total(key: str) -> float:
        usable = ([r for r in group if r.get("CPU", 0) >= 1] for group in (nodes, growable))
        return max(sum(resources.get(key, 0) for resources in group) for group in usable)

    ratios = (r["CPU"] / r["GPU"] for r in (*nodes, *growable) if r.get("CPU") and r.get("GPU"))
    found = Capacity(total("CPU"), total("GPU"), min(ratios, default=math.inf))
    if not found.gpus and any(resources.get("GPU") for resources in (*nodes, *growable)):
        raise Error(
            "The cluster's GPUs are on nodes that offer no CPU, and a trial needs one of each. "
            "Start those nodes with --num-cpus of 1 or more."
        )
    if not found.cpus:
        raise Error(
            "No node of the cluster offers a CPU, and it can't grow one. "
            "Add a worker, or raise max_workers in the cluster's file."
        )
    return found


def find_capacity(
    joined: bool, stage: Callable[[str], None], warn: Callable[[str], object]
) -> Capacity:
    config = _launcher_config() if joined else {}
    if config.get("provider", {}).get("type") == "local":
        # `ray up` returns before its workers join, and only they know whether they have GPUs.
        expected = 1 + sum(t.get("min_workers", 0) for t in config["available_node_types"].values())
        deadline = time.monotonic() + _WAIT_FOR_WORKERS
        if _awaited(expected):
            stage(f"Waiting for the cluster's {expected} nodes")
        while _awaited(expected) and time.monotonic() < deadline:
            time.sleep(1)
        if _awaited(expected):
            log = f"{ray.get_runtime_context().get_temp_dir()}/session_latest/logs/monitor.log"
            warn(f"Only {len(_nodes())} of {expected} nodes have joined. {log} says why.")
    return capacity_of(_nodes(), config)


def _awaited(expected: int) -> bool:
    nodes = _nodes()
    return len(nodes) < expected and not any(resources.get("GPU") for resources in nodes)


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _launcher_config() -> dict[str, Any]:
    """The file that `ray up` left on the head, or else what an autoscaler has told Ray."""
    path = Path("~/ray_bootstrap_config.yaml").expanduser()
    if path.exists() and (config := yaml.safe_load(path.read_text())):
        return config
    reported = state.get_cluster_config()
    groups = reported.node_group_configs if reported else []
    kinds = {
        group.name: {
            "resources": dict(group.resources),
            "max_workers": group.max_count if group.max_count >= 0 else 100,  # -1 is no limit.
        }
        for group in groups
    }
    return {"available_node_types": kinds}
