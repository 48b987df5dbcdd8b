"""Are examples among neighbours of their own class learned sooner? (Table 1)

ImageNet-20 is run if $PCBIAS_IMAGENET names an ImageNet folder.
"""

from pcbias import Data, Grid, Sweep
from pcbias.sweeps import _shared as shared

ON_CIFAR100 = shared.ON_CIFAR10 | {"dataset": "cifar100", "lr_decay_every": 400}

sweep = Sweep(
    "discriminability",
    quick=[Grid(**shared.STVGG_QUICK), Grid(**shared.VGG_QUICK)],
    cpu=[
        Grid(**shared.MAMMALS_CPU),
        Grid(**shared.VGG_CPU),
        Grid(**shared.STVGG_CPU | {"epochs": 10}, dataset=Data("cifar100", subsample=5000)),
    ],
    overnight=[
        Grid(**shared.MAMMALS_OVERNIGHT),
        Grid(**shared.VGG_OVERNIGHT),
        Grid(
            **shared.STVGG_CPU | {"epochs": 50, "members": 12},
            dataset=Data("cifar100", subsample=5000),
        ),
    ],
    paper=[
        Grid(**shared.STVGG_PAPER, dataset="small-mammals"),
        Grid(**shared.VGG_PAPER),
        Grid(**shared.STVGG_PAPER | ON_CIFAR100 | {"members": 20}),
        Grid(**shared.STVGG_PAPER | {"members": 20}, dataset=["stl10", "imagenet20"]),
    ],
    analysis="discriminability",
)

if __name__ == "__main__":
    sweep.main()
