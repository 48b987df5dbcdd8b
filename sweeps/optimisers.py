"""Does Muon, which learns all directions at one rate, remove the shared order as whitening does?

An optimiser changes the pace too, so each runs at two rates, and κ is compared at equal accuracy.
"""

from pcbias import Grid, Sweep
from pcbias.sweeps._shared import MLP_CPU, MLP_QUICK

RATES = {"sgd": [0.01, 0.05], "adamw": [0.0003, 0.001], "muon": [0.003, 0.01]}


def grids(rank: int, **common: object) -> list[Grid]:
    raw = [Grid(**common, optimizer=name, lr=rates) for name, rates in RATES.items()]
    return [*raw, Grid(**common, whiten="zca", whiten_rank=rank, lr=RATES["sgd"])]


sweep = Sweep(
    "optimisers",
    quick=grids(rank=60, **MLP_QUICK, epochs=12),
    cpu=grids(rank=400, **MLP_CPU, epochs=20),
    analysis="optimisers",
)

if __name__ == "__main__":
    sweep.main()
