"""Builds dense networks, and chooses their step."""

import itertools
import math

import numpy as np
import torch
from torch import nn

from pcbias._data.prepare import Prepared
from pcbias._families.layers import Linear, initialised, takes_class_space_steps
from pcbias._spec.settings import Condition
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
    kind = DenseLinear if takes_class_space_steps(condition, data) else Stacked
    return kind(networks, condition)
