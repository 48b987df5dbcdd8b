"""Does a CNN learn faster when fewer of the top PCs decide the label? (Fig. 9)"""

from pcbias import Grid, Sweep
from pcbias.sweeps import _shared as shared

AXES = {"labels": ["real", "shuffled"], "separable": [10, 50, 500]}

sweep = Sweep(
    "separable_labels",
    quick=Grid(**shared.STVGG_QUICK | AXES | {"separable": [3, 10, 30], "epochs": 6}),
    cpu=Grid(**shared.STVGG_CPU | AXES | {"epochs": 6, "members": 4}, dataset=shared.PETS),
    paper=Grid(**shared.STVGG_PAPER | AXES | {"members": 10}, dataset="cats-and-dogs"),
    analysis="separable_labels",
)

if __name__ == "__main__":
    sweep.main()
