"""Does pruning by a score beat pruning at random, when every network takes the same steps?

The score is EL2N, from the ensemble that sees every example. A low one marks an easy example.
"""

from pcbias import Grid, Sweep, prune
from pcbias.sweeps._shared import MLP_CPU, MLP_QUICK

SAMPLERS = [None, prune(by="el2n", drop=["random", "low", "high"], share=[0.3, 0.7])]

sweep = Sweep(
    "pruning",
    quick=Grid(**MLP_QUICK, sampler=SAMPLERS, lr=0.1, steps=200),
    cpu=Grid(**MLP_CPU, sampler=SAMPLERS, lr=[0.01, 0.05], steps=500),
    analysis="pruning",
)

if __name__ == "__main__":
    sweep.main()
