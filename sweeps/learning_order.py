"""Does a CNN learn in the order of a linear network, and of the critical PC? (Fig. 5)

The dense linear networks are there for the report's comparison with the order that the spectrum
predicts, on the same data as the CNNs.
"""

from pcbias import Grid, Sweep
from pcbias.sweeps import _shared as shared

TWINS = shared.SLOW | {"model": ["linear-stvgg", "stvgg"]}
DENSE_CPU = [
    Grid(**shared.TWO_LAYERS_CPU),
    Grid(**shared.TWO_LAYERS_CPU | {"dataset": ["small-mammals", shared.PETS], "epochs": 15}),
]

sweep = Sweep(
    "learning_order",
    quick=[
        Grid(**shared.STVGG_QUICK | TWINS),
        Grid(**shared.STVGG_QUICK),
        Grid(**shared.TWO_LAYERS_QUICK),
    ],
    cpu=[
        Grid(**shared.STVGG_CPU | TWINS, dataset="small-mammals"),
        Grid(**shared.STVGG_CPU, dataset=shared.PETS),
        *DENSE_CPU,
    ],
    overnight=[
        Grid(**shared.STVGG_CPU | TWINS | {"members": 24}, dataset="small-mammals"),
        Grid(**shared.STVGG_CPU | {"members": 24}, dataset=shared.PETS),
        *DENSE_CPU,
    ],
    paper=[
        Grid(**shared.STVGG_PAPER | TWINS, dataset="small-mammals"),
        Grid(**shared.STVGG_PAPER, dataset="cats-and-dogs"),
        Grid(**shared.TWO_LAYERS_PAPER | {"dataset": ["small-mammals", "cats-and-dogs"]}),
    ],
    measure=["forecast"],
    analysis="learning_order",
)

if __name__ == "__main__":
    sweep.main()
