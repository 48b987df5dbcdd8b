"""Milliseconds that a member's step takes under each optimiser, with its share of the recording.

`python tests/benchmarks/optimisers.py`, on one core. The data are noise of the stated size.
"""

import time

import numpy as np
import torch

import pcbias
from pcbias._data.prepare import Prepared
from pcbias._sweep.sweep import plan_of


@pcbias.optimizer
def own_sgd(network, lr):
    return torch.optim.SGD(network.parameters(), lr)


@pcbias.sampler
def own_shuffle(train):
    return lambda epoch, rng: rng.permutation(len(train.labels))


CASES = {
    "sgd": {},
    "a user's sampler": {"sampler": own_shuffle},
    "a user's SGD": {"optimizer": own_sgd},
    "muon": {"optimizer": "muon"},
}


def milliseconds(model, shape, classes, **settings):
    """The least of three runs, in a block of the size that a sweep would use."""
    rng, slow = np.random.default_rng(0), settings.get("optimizer") == "muon"
    x = rng.standard_normal((2400, np.prod(shape)), np.float32)
    y = np.arange(2400) % classes
    given = pcbias.Data((x[:2000], y[:2000]), test=(x[2000:], y[2000:]))
    grid = pcbias.Grid(dataset=given, model=model, width=128, epochs=1 if slow else 5, **settings)
    (ensemble,) = plan_of(pcbias.Sweep("s", quick=grid), "quick", {}).ensembles
    c, times = ensemble.condition, []
    members = range(1 if c.trains_alone else ensemble.cost.stack(False))
    data = Prepared("noise", shape, classes, x[:2000], y[:2000], x[2000:], y[2000:])
    for _ in range(3):
        start = time.perf_counter()
        list(c.part("model").trainer(c, data, members))
        times.append(time.perf_counter() - start)
    return 1000 * min(times) / len(members) / ensemble.cost.steps


if __name__ == "__main__":
    torch.set_num_threads(1)
    for model in ("linear", "mlp"):
        for shape, classes in (((1, 8, 8), 10), ((3, 32, 32), 2)):
            found = {name: milliseconds(model, shape, classes, **s) for name, s in CASES.items()}
            print(model, shape, ", ".join(f"{name} {ms:.3g}" for name, ms in found.items()))
