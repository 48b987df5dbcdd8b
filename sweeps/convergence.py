"""Do the weights converge faster along the top PCs, unless the data are white? (Figs. 2 and 3)"""

from pcbias import Grid, Sweep
from pcbias.sweeps import _shared as shared

DENSE, WHITEN = ["linear", "mlp"], ["none", "zca"]
LINEAR_CNN = shared.SLOW | {"model": "linear-stvgg"}

sweep = Sweep(
    "convergence",
    quick=[
        Grid(**shared.TWO_LAYERS_QUICK, model=DENSE, members=10),
        Grid(**shared.TWO_LAYERS_QUICK, depth=5, whiten=WHITEN, members=10),
        Grid(**shared.STVGG_QUICK | LINEAR_CNN),
        Grid(**shared.STVGG_QUICK),
    ],
    cpu=[
        Grid(**shared.TWO_LAYERS_CPU, model=DENSE, members=10),
        Grid(**shared.TWO_LAYERS_CPU | {"width": 1024}, depth=5, whiten=WHITEN, members=10),
        Grid(**shared.STVGG_CPU | LINEAR_CNN, dataset=shared.CIFAR10),
        Grid(**shared.STVGG_CPU, dataset=shared.PETS),
    ],
    overnight=[
        Grid(**shared.TWO_LAYERS_CPU, model=DENSE, members=10),
        Grid(**shared.TWO_LAYERS_CPU | {"width": 1024}, depth=5, whiten=WHITEN, members=10),
        Grid(
            **shared.STVGG_CPU | LINEAR_CNN | {"epochs": 60, "members": 16}, dataset=shared.CIFAR10
        ),
        Grid(**shared.STVGG_CPU | {"members": 24}, dataset=shared.PETS),
    ],
    paper=[
        Grid(**shared.TWO_LAYERS_PAPER, model=DENSE, members=10),
        Grid(**shared.TWO_LAYERS_PAPER, depth=5, whiten=WHITEN, members=10),
        Grid(**shared.STVGG_PAPER | LINEAR_CNN | {"members": 10}, dataset="cifar10"),
        Grid(**shared.STVGG_PAPER | {"members": 10}, dataset="cats-and-dogs"),
    ],
    analysis="convergence",
)

if __name__ == "__main__":
    sweep.main()
