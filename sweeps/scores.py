"""Which examples are easy, hard or mislabelled? One ensemble, for `--dataset` of your own.

`quick` is a small MLP, which takes images or rows of features. The others are CNNs.
"""

from pcbias import Grid, Sweep
from pcbias.sweeps._shared import ON_GPU

ADAMW = {"optimizer": "adamw", "lr": 0.001}
CNN = ADAMW | {"dataset": "small-mammals", "model": "stvgg", "lr_decay": 1}

sweep = Sweep(
    "scores",
    quick=Grid(**ADAMW, dataset="digits", model="mlp", width=128, bias=True, epochs=20, members=10),
    cpu=Grid(**CNN, filter_scale=0.25, epochs=20, members=6),
    paper=Grid(**CNN, **ON_GPU, epochs=50, members=20),
    neighbours=True,
)

if __name__ == "__main__":
    sweep.main()
