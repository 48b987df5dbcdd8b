"""Do networks learn examples in the same order, and what do the data's PCs have to do with it?

Hacohen and Weinshall (Fig. 6a) find that two ensembles of deep linear networks agree closely on
raw images, and that whitening removes most of the agreement. Whitening also changes the effective
step size, so every preset has a learning-rate axis.

Cost: `quick` takes a minute on two cores, and `cpu` under three. `paper` takes about ten hours of
one core. Its time on a GPU is unmeasured.
"""

from typing import Any

from pcbias import Grid, Sweep

WHITEN = ["none", "zca"]
LABELS = ["real", "shuffled"]

LINEAR = {"model": "linear", "whiten": WHITEN, "amplify_to": 0.2, "members": 20}
QUICK = LINEAR | {"dataset": "digits", "lr": [0.002, 0.02], "epochs": 30}
CPU = LINEAR | {"dataset": "cats-and-dogs", "lr": [0.001, 0.01], "epochs": 10}
PAPER = LINEAR | {"dataset": "cats-and-dogs", "lr": [0.0001, 0.001, 0.01], "epochs": 100}


def amplified_or_not(**settings: Any) -> list[Grid]:
    """A faint band is raised to a fifth of the variance, which is stable at every rate above.

    The top band of raw cats and dogs holds 0.84 already, so it is raised to 0.9.
    """
    return [
        Grid(**settings, amplify=["none", "bottom"]),
        Grid(**settings | {"whiten": "none", "amplify_to": 0.9}, amplify="top"),
        Grid(**settings | {"whiten": "zca"}, amplify="top"),
    ]


def small(settings: dict[str, Any]) -> list[Grid]:
    """The data vary at one architecture, and the architecture on the plain data."""
    return [
        Grid(**settings, depth=2, width=128, labels=LABELS),
        *amplified_or_not(**settings, depth=2, width=128),
        Grid(**settings, depth=[2, 4], width=[32, 128]),
    ]


sweep = Sweep(
    "loc",
    quick=small(QUICK),
    cpu=small(CPU),
    paper=amplified_or_not(**PAPER, depth=[2, 3, 5], width=[256, 1024], labels=LABELS),
    measure=["convergence"],
)

if __name__ == "__main__":
    sweep.main()
