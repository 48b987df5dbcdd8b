"""Ensembles that several experiments use, by preset. Equal conditions are trained once."""

from typing import Any

from pcbias import Data
from pcbias._conditions.condition import FULL_BATCH

Settings = dict[str, Any]

# The regime of the theory. Its rates keep μ·L·d under 1 on the top PC at five layers.
THEORY: Settings = {"init": "variant", "loss": "squared", "batch_size": FULL_BATCH}
THEORY_QUICK = THEORY | {"dataset": "digits", "lr": 0.005, "epochs": 100, "members": 4}
THEORY_CPU = THEORY | {"dataset": "small-mammals", "lr": 0.0001, "epochs": 200, "members": 4}
THEORY_PAPER = THEORY_CPU | {"members": 10}

# These are conditions of the LOC sweep too.
TWO_LAYERS_QUICK: Settings = {"dataset": "digits", "width": 128, "lr": 0.002, "epochs": 30}
TWO_LAYERS_CPU: Settings = {"dataset": "cats-and-dogs", "width": 128, "lr": 0.001, "epochs": 10}
TWO_LAYERS_PAPER: Settings = {"dataset": "cats-and-dogs", "width": 1024, "lr": 0.001, "epochs": 100}

# Two cores afford CNNs with a quarter of the filters or fewer, on a part of the larger datasets.
PETS = Data("cats-and-dogs", subsample=2000)
CIFAR10 = Data("cifar10", subsample=2000)

# The CNNs of `paper` are for a GPU, where PyTorch's own default for convolutions is TF32 too.
ON_GPU: Settings = {"precision": "tf32"}

STVGG_QUICK: Settings = {"model": "stvgg", "filter_scale": 0.125, "epochs": 12, "members": 4}
STVGG_CPU: Settings = {"model": "stvgg", "filter_scale": 0.25, "epochs": 15, "members": 6}
MAMMALS_CPU = STVGG_CPU | {"dataset": "small-mammals", "epochs": 30}
STVGG_PAPER = ON_GPU | {"model": "stvgg", "epochs": 140, "members": 100}
ON_CIFAR10: Settings = {"dataset": "cifar10", "lr": 0.12, "lr_decay": 1.1, "lr_decay_every": 700}

VGG_QUICK: Settings = {"model": "vgg19", "filter_scale": 0.0625, "epochs": 6, "members": 6}
VGG_CPU = VGG_QUICK | {"dataset": CIFAR10, "filter_scale": 0.125, "epochs": 10}
VGG_PAPER = ON_GPU | {"model": "vgg19", "dataset": "cifar10", "epochs": 100, "members": 20}

# Overnight, an ensemble is about twice the size at which its interval on `cpu` would clear its
# rule's bound. Networks that had hardly learned train for longer too. Small mammals' st-VGG is
# sized from the interval that 40 members give `fig4`.
MAMMALS_OVERNIGHT = MAMMALS_CPU | {"members": 200}
VGG_OVERNIGHT = VGG_CPU | {"epochs": 40, "members": 16}

# A low, constant rate, at which st-VGG and its linear twin can be compared.
SLOW: Settings = {"lr": 0.005, "lr_decay": 1, "weight_decay": 0}

# The interventions use small MLPs, so that two cores afford many members at several rates.
MLP_QUICK: Settings = {"dataset": "digits", "model": "mlp", "width": 32, "members": 6}
MLP_CPU: Settings = {
    "dataset": Data("small-mammals", image_size=16),
    "model": "mlp",
    "width": 64,
    "members": 20,
}
