"""Do the gradient scale matrices stay near the identity? (Theorems 1 and 2, and Fig. 1)

The theorems are checked in their own regime. Fig. 1 needs a run to convergence, so it has SGD.
"""

from pcbias import Grid, Sweep
from pcbias.sweeps._shared import THEORY_CPU, THEORY_PAPER, THEORY_QUICK

FIG1 = {"depth": 5, "init": "variant", "lr": 0.001, "dataset": "small-mammals", "width": 1024}

sweep = Sweep(
    "gradient_scale",
    quick=[
        Grid(**THEORY_QUICK, depth=5, width=[32, 128, 512]),
        Grid(**FIG1 | {"dataset": "digits", "width": 128, "lr": 0.01}, epochs=50, members=4),
    ],
    cpu=[
        Grid(**THEORY_CPU, depth=5, width=[64, 256, 1024]),
        Grid(**FIG1, epochs=100, members=4),
    ],
    overnight=[
        Grid(**THEORY_CPU | {"members": 14}, depth=5, width=[64, 256, 1024]),
        Grid(**FIG1, epochs=100, members=4),
    ],
    paper=[
        Grid(**THEORY_PAPER, depth=5, width=[256, 1024, 4096]),
        Grid(**FIG1, epochs=400, members=10),
    ],
    analysis="gradient_scale",
)

if __name__ == "__main__":
    sweep.main()
