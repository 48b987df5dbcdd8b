"""Do networks learn examples in the same order, and what do the data's PCs have to do with it?

Hacohen and Weinshall (Fig. 6a) find that two ensembles of deep linear networks agree closely on
raw images, and that whitening removes most of the agreement. Whitening also changes the effective
step size, so every preset has a learning-rate axis.

Cost: `quick` takes under two minutes on two cores, and `cpu` about five. `paper` is for GPUs.
"""

from pcbias import Grid, Sweep

WHITEN = ["none", "zca"]
LABELS = ["real", "shuffled"]
AMPLIFY = ["none", "top", "bottom"]

LINEAR = {"model": "linear", "whiten": WHITEN, "amplify_strength": 3, "members": 20}
QUICK = LINEAR | {"dataset": "digits", "lr": [0.002, 0.02], "epochs": 30}
CPU = LINEAR | {"dataset": "cats-and-dogs", "lr": [0.001, 0.01], "epochs": 10}
PAPER = LINEAR | {"dataset": "cats-and-dogs", "lr": [0.0001, 0.001, 0.01], "epochs": 100}

# The small presets vary the data at one architecture, and the architecture on the plain data.
sweep = Sweep(
    "loc",
    quick=[
        Grid(**QUICK, depth=2, width=128, labels=LABELS),
        Grid(**QUICK, depth=2, width=128, amplify=AMPLIFY),
        Grid(**QUICK, depth=[2, 4], width=[32, 128]),
    ],
    cpu=[
        Grid(**CPU, depth=2, width=128, labels=LABELS),
        Grid(**CPU, depth=2, width=128, amplify=AMPLIFY),
        Grid(**CPU, depth=[2, 4], width=[32, 128]),
    ],
    paper=Grid(**PAPER, depth=[2, 3, 5], width=[256, 1024], labels=LABELS, amplify=AMPLIFY),
    measure=["convergence"],
)

if __name__ == "__main__":
    sweep.main()
