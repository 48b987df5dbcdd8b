"""Does whitening take away the shared order of learning? (Fig. 6)

It changes the effective step size too, so the linear networks run at two rates.
"""

from pcbias import Grid, Sweep
from pcbias.sweeps import _shared as shared

WHITEN = ["none", "zca"]

sweep = Sweep(
    "whitening",
    quick=[
        Grid(**shared.TWO_LAYERS_QUICK | {"lr": [0.002, 0.02]}, whiten=WHITEN),
        Grid(**shared.VGG_QUICK, whiten=WHITEN),
    ],
    cpu=[
        Grid(**shared.TWO_LAYERS_CPU | {"lr": [0.001, 0.01]}, whiten=WHITEN),
        # With fewer images than dimensions, whitening them all would make them orthogonal.
        Grid(**shared.VGG_CPU, whiten=WHITEN, whiten_rank=400),
    ],
    overnight=[
        Grid(**shared.TWO_LAYERS_CPU | {"lr": [0.001, 0.01]}, whiten=WHITEN, members=80),
        Grid(**shared.VGG_OVERNIGHT, whiten=WHITEN, whiten_rank=400),
    ],
    paper=[
        Grid(**shared.TWO_LAYERS_PAPER | {"lr": [0.0001, 0.001]}, whiten=WHITEN),
        Grid(**shared.VGG_PAPER, whiten=WHITEN),
    ],
    analysis="whitening",
)

if __name__ == "__main__":
    sweep.main()
