"""The two measurements of gpu_check.py that no command makes. It passes the arguments."""

import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pcbias._conditions.condition import Condition
from pcbias._store.store import Store
from pcbias._sweep.sweep import plan_of
from pcbias._training.device import apply_precision, autocast, gpu_obstacle
from pcbias.sweeps.loc import sweep


def grid(tiny: bool, dataset: str, scratch: Path) -> dict[str, Any]:
    """Each shape of network in the `paper` preset, for some epochs. The other axes cost alike."""
    whole: dict[str, Any] = {"dataset": dataset} | ({"width": 8, "members": 4} if tiny else {})
    part = {"whiten": "none", "labels": "real", "amplify": "none", "lr": 0.001}
    lengths, store = [1, 2] if tiny else [2, 10], str(scratch / "store")
    quietly: dict[str, Any] = {"report": False, "progress": False, "neighbours": False}
    settings: dict[str, Any] = {**whole, **part, "epochs": lengths}
    sweep.run("paper", store, inline=True, **quietly, **settings)
    opened, seconds = Store(store), {}
    for id, members in opened.inventory().members.items():
        row = opened.conditions([id])[id]
        seconds[row["depth"], row["width"], row["epochs"]] = np.mean(
            [m["seconds"] for m in members.values()]
        )
    total, rates = 0.0, {}
    for each in plan_of(sweep, "paper", whole).ensembles:
        c = each.condition
        short, long = (seconds[c.depth, c.width, epochs] for epochs in lengths)
        # Two lengths tell an epoch's time from a block's start, unless warming up hides it.
        per_epoch = (
            (long - short) / (lengths[1] - lengths[0]) if long > short else long / lengths[1]
        )
        rates[f"{c.depth} x {c.width}"] = per_epoch
        total += each.members * (long + per_epoch * (c.epochs - lengths[1]))
    return {"seconds_per_network_epoch": rates, "hours_for_the_whole_grid": total / 3600}


def layouts(tiny: bool) -> dict[str, float]:
    """Milliseconds for st-VGG's forward and backward pass, under each choice that pcbias makes."""
    device, found = torch.device("cpu" if tiny else "cuda"), {}
    x = torch.randn(2 if tiny else 100, 3072, device=device)
    formats = torch.contiguous_format, torch.channels_last
    for precision, layout, tuned in itertools.product(
        ("float32", "bfloat16") if tiny else ("float32", "tf32", "bfloat16"), formats, (False, True)
    ):
        c = Condition.of(model="stvgg", precision=precision, filter_scale=0.1 if tiny else 1)
        apply_precision(c, device)
        torch.backends.cudnn.benchmark = tuned
        network = c.part("model").build(c, (3, 32, 32), 5, np.random.default_rng(0), device.type)
        network.to(memory_format=layout)
        for passes in (1, 1) if tiny else (10, 50):  # The first round warms up.
            started = time.perf_counter()
            for _ in range(passes):
                with autocast(c, device):
                    total = network(x).sum()
                total.backward()
            torch.zeros(1, device=device).item()  # Waits for the GPU.
        found[f"{precision}, {layout}, benchmark={tuned}"] = (
            1e3 * (time.perf_counter() - started) / passes
        )
    return found


if __name__ == "__main__":
    name, size, dataset, scratch = sys.argv[1:]
    if size != "tiny" and (why := gpu_obstacle()):
        sys.exit(f"There is no usable GPU on this host: {why}.")
    tiny = size == "tiny"
    figures = grid(tiny, dataset, Path(scratch)) if name == "grid" else layouts(tiny)
    Path(scratch, f"{name}.json").write_text(json.dumps(figures))
