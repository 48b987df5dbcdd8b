"""What the papers' networks share: their layers and their initialisation."""

import math

import numpy as np
import torch
from torch import nn

from pcbias._conditions.settings import Condition
from pcbias._data.prepare import Prepared
from pcbias._theory.scales import initial_variance


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """PyTorch's own initialisation would take time, and draw from its global generator."""


class Conv2d(nn.Conv2d):
    def reset_parameters(self) -> None:
        """As for `Linear`."""


def takes_class_space_steps(condition: Condition, data: Prepared) -> bool:
    """The class-space step passes K vectors through the layers, where autograd passes a batch.

    It rounds in other places than autocast does, so it wouldn't be the bfloat16 run asked for.
    """
    fewer = 2 * data.classes <= condition.batch_size
    return condition.linear and fewer and condition.precision != "bfloat16"


@torch.no_grad()
def initialised(
    layers: list[nn.Module], condition: Condition, rng: np.random.Generator
) -> nn.Sequential:
    """Uniform weights and zero biases, drawn in float32 so that every precision starts alike."""
    weighted = [layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d)]
    for layer in weighted:
        fan_in, fan_out = layer.weight[0].numel(), layer.weight[:, 0].numel()
        ends = layer is weighted[0], layer is weighted[-1]
        variance = initial_variance(condition.init, fan_in, fan_out, *ends)
        uniform = torch.from_numpy(rng.random(tuple(layer.weight.shape), dtype=np.float32))
        layer.weight.copy_(uniform.sub_(0.5).mul_(math.sqrt(12 * variance)))
        if layer.bias is not None:
            layer.bias.zero_()
    return nn.Sequential(*layers).to(getattr(torch, condition.dtype))
