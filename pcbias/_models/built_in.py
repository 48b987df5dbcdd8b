"""The paper's networks, and their initialisation."""

import itertools
import math

import numpy as np
import torch
from torch import nn

from pcbias._spec.settings import Condition
from pcbias._theory.scales import initial_variance

_STVGG_BLOCKS = ((32, 3), (64, 3), (128, 3), (256, 2))  # Filters and kernel size.
_VGG19_BLOCKS = ((64, 2), (128, 2), (256, 4), (512, 4), (512, 4))  # Filters and convolutions.


class _Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """PyTorch's own initialisation would take time, and draw from its global generator."""


class _Conv2d(nn.Conv2d):
    def reset_parameters(self) -> None:
        """Likewise."""


def build(
    condition: Condition, shape: tuple[int, ...], classes: int, rng: np.random.Generator
) -> nn.Sequential:
    if condition.dense:
        layers = _dense(condition, math.prod(shape), classes)
    elif condition.model == "vgg19":
        layers = _vgg19(shape, classes, condition.filter_scale)
    else:
        layers = _stvgg(shape, classes, condition.filter_scale, condition.linear)
    network = nn.Sequential(*layers)
    _initialise(network, condition.init, rng)
    return network.to(getattr(torch, condition.dtype))


def _dense(condition: Condition, inputs: int, classes: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for fan_in, fan_out in itertools.pairwise((inputs, *condition.hidden, classes)):
        if layers and not condition.linear:
            layers.append(nn.ReLU())
        layers.append(_Linear(fan_in, fan_out, bias=condition.bias))
    return layers


def _stvgg(shape: tuple[int, ...], classes: int, scale: float, linear: bool) -> list[nn.Module]:
    layers, area = _entry(shape, poolings=len(_STVGG_BLOCKS))
    channels = shape[0]
    for full, kernel in _STVGG_BLOCKS:
        filters = _scaled(full, scale)
        for _ in range(2):
            if kernel == 2:  # Same padding for an even kernel is one-sided.
                layers.append(nn.ZeroPad2d((0, 1, 0, 1)))
            layers += [_Conv2d(channels, filters, kernel, padding=(kernel - 1) // 2), nn.ELU()]
            channels = filters
        layers += [nn.AvgPool2d(2) if linear else nn.MaxPool2d(2), nn.Dropout(0.25)]
    hidden = _scaled(512, scale)
    layers += [nn.Flatten(), _Linear(channels * area, hidden), nn.ELU(), nn.Dropout(0.5)]
    layers.append(_Linear(hidden, classes))
    return [layer for layer in layers if not (linear and isinstance(layer, nn.ELU | nn.Dropout))]


def _vgg19(shape: tuple[int, ...], classes: int, scale: float) -> list[nn.Module]:
    layers, area = _entry(shape, poolings=len(_VGG19_BLOCKS))
    channels = shape[0]
    for full, convolutions in _VGG19_BLOCKS:
        filters = _scaled(full, scale)
        for _ in range(convolutions):
            layers.append(_Conv2d(channels, filters, 3, padding=1, bias=False))
            layers += [nn.BatchNorm2d(filters), nn.ReLU()]
            channels = filters
        layers.append(nn.MaxPool2d(2))
    return [*layers, nn.Flatten(), _Linear(channels * area, classes)]


def _scaled(filters: int, scale: float) -> int:
    return max(1, round(filters * scale))


def _entry(shape: tuple[int, ...], poolings: int) -> tuple[list[nn.Module], int]:
    """Layers that make rows into images large enough to pool, and the pixels left at the end."""
    _, height, width = shape
    factor = math.ceil(2**poolings / min(height, width))
    layers: list[nn.Module] = [nn.Unflatten(1, shape)]
    if factor > 1:
        layers.append(nn.Upsample(scale_factor=factor))
    return layers, (height * factor >> poolings) * (width * factor >> poolings)


@torch.no_grad()
def _initialise(network: nn.Sequential, scheme: str, rng: np.random.Generator) -> None:
    """Uniform weights and zero biases, drawn in float32 so that every precision starts alike."""
    weighted = [layer for layer in network if isinstance(layer, nn.Linear | nn.Conv2d)]
    for layer in weighted:
        fan_in, fan_out = layer.weight[0].numel(), layer.weight[:, 0].numel()
        ends = layer is weighted[0], layer is weighted[-1]
        variance = initial_variance(scheme, fan_in, fan_out, *ends)
        uniform = torch.from_numpy(rng.random(tuple(layer.weight.shape), dtype=np.float32))
        layer.weight.copy_(uniform.sub_(0.5).mul_(math.sqrt(12 * variance)))
        if layer.bias is not None:
            layer.bias.zero_()
