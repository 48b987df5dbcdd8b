"""Builds dense networks, and chooses their step."""

import itertools
import math

import numpy as np
import torch
from torch import nn

from pcbias._conditions.settings import Condition
from pcbias._data.prepare import Prepared
from pcbias._models.dense import fuses
from pcbias._models.layers import Linear, initialised, takes_class_space_steps
from pcbias._training.kernels import thin
from pcbias._training.steps.dense_linear import DenseLinear
from pcbias._training.steps.learner import Learner
from pcbias._training.steps.stacked import Stacked


def build(
    condition: Condition, shape: tuple[int, ...], classes: int, rng: np.random.Generator
) -> nn.Sequential:
    layers: list[nn.Module] = []
    for fan_in, fan_out in itertools.pairwise((math.prod(shape), *condition.hidden, classes)):
        if layers and not condition.linear:
            layers.append(nn.ReLU())
        layers.append(Linear(fan_in, fan_out, bias=condition.bias))
    return initialised(layers, condition, rng)


def learner(
    networks: list[nn.Sequential], condition: Condition, data: Prepared, device: torch.device
) -> Learner:
    if not takes_class_space_steps(condition, data):
        return Stacked(networks, condition)
    if (
        device.type == "cpu"
        and thin.available()
        and fuses(condition, data.classes, len(data.y_train))
    ):
        from pcbias._training.steps.fused_linear import FusedLinear  # It needs llvmlite.

        return FusedLinear(networks, condition)
    return DenseLinear(networks, condition)
