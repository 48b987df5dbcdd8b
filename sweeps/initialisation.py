"""Does the variant initialisation keep the gradient's scale from growing with depth? (§1)

Only the untrained networks matter, so each takes one tiny step.
"""

from pcbias import Grid, Sweep
from pcbias.sweeps._shared import THEORY

START = THEORY | {"init": ["variant", "glorot", "he"], "lr": 1e-12, "epochs": 1}

sweep = Sweep(
    "initialisation",
    quick=Grid(**START, dataset="digits", depth=[2, 4, 8], width=128, members=10),
    cpu=Grid(**START, dataset="small-mammals", depth=[2, 4, 8, 16], width=256, members=10),
    paper=Grid(**START, dataset="small-mammals", depth=[2, 4, 8, 16, 32], width=1024, members=10),
    analysis="initialisation",
)

if __name__ == "__main__":
    sweep.main()
