"""Does early stopping gain more when the bottom PCs are amplified than the top? (Fig. 7)

The bottom PCs are so faint that they need a far greater strength to hold a share of the variance.
"""

from pcbias import Data, Grid, Sweep
from pcbias.sweeps import _shared as shared
from pcbias.sweeps._shared import Settings

FEW = Data("cifar10", subsample=1000)


def both_ends(base: Settings, bottom_strength: float) -> list[Grid]:
    ends = (("top", 2), ("bottom", bottom_strength))
    models: tuple[Settings, ...] = ({}, shared.SLOW | {"model": "linear-stvgg"})
    return [
        Grid(**base | model, amplify=end, amplify_strength=strength)
        for model in models
        for end, strength in ends
    ]


sweep = Sweep(
    "early_stopping",
    quick=both_ends(shared.STVGG_QUICK, 2000),
    cpu=both_ends(shared.STVGG_CPU | {"dataset": FEW, "epochs": 60, "members": 4}, 500),
    overnight=both_ends(shared.STVGG_CPU | {"dataset": FEW, "epochs": 120, "members": 32}, 500),
    paper=both_ends(shared.STVGG_PAPER | {"dataset": "cifar10", "members": 10}, 2000),
    analysis="early_stopping",
)

if __name__ == "__main__":
    sweep.main()
