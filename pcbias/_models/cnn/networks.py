"""Builds the paper's convolutional networks, and chooses their step."""

import math

import numpy as np
import torch
from torch import nn

from pcbias._conditions.settings import Condition
from pcbias._data.prepare import Prepared
from pcbias._models.layers import Conv2d, Linear, initialised, takes_class_space_steps
from pcbias._training.steps.autograd import BuiltinCnn
from pcbias._training.steps.conv_linear import ConvLinear
from pcbias._training.steps.learner import Learner
from pcbias._training.steps.side_by_side import SideBySide

_STVGG_BLOCKS = ((32, 3), (64, 3), (128, 3), (256, 2))  # Filters and kernel size.
_VGG19_BLOCKS = ((64, 2), (128, 2), (256, 4), (512, 4), (512, 4))  # Filters and convolutions.


def build(
    condition: Condition, shape: tuple[int, ...], classes: int, rng: np.random.Generator
) -> nn.Sequential:
    if condition.model == "vgg19":
        layers = _vgg19(shape, classes, condition.filter_scale)
    else:
        layers = _stvgg(shape, classes, condition.filter_scale, condition.linear)
    return initialised(layers, condition, rng)


def learner(
    networks: list[nn.Sequential], condition: Condition, data: Prepared, device: torch.device
) -> Learner:
    kind = ConvLinear if takes_class_space_steps(condition, data) else BuiltinCnn
    members = [kind(network, condition, math.prod(data.shape)) for network in networks]
    return members[0] if len(members) == 1 else SideBySide(members, device)


def _stvgg(shape: tuple[int, ...], classes: int, scale: float, linear: bool) -> list[nn.Module]:
    layers, area = _entry(shape, poolings=len(_STVGG_BLOCKS))
    channels = shape[0]
    for full, kernel in _STVGG_BLOCKS:
        filters = _scaled(full, scale)
        for _ in range(2):
            if kernel == 2:  # Same padding for an even kernel is one-sided.
                layers.append(nn.ZeroPad2d((0, 1, 0, 1)))
            layers += [Conv2d(channels, filters, kernel, padding=(kernel - 1) // 2), nn.ELU()]
            channels = filters
        layers += [nn.AvgPool2d(2) if linear else nn.MaxPool2d(2), nn.Dropout(0.25)]
    hidden = _scaled(512, scale)
    layers += [nn.Flatten(), Linear(channels * area, hidden), nn.ELU(), nn.Dropout(0.5)]
    layers.append(Linear(hidden, classes))
    return [layer for layer in layers if not (linear and isinstance(layer, nn.ELU | nn.Dropout))]


def _vgg19(shape: tuple[int, ...], classes: int, scale: float) -> list[nn.Module]:
    layers, area = _entry(shape, poolings=len(_VGG19_BLOCKS))
    channels = shape[0]
    for full, convolutions in _VGG19_BLOCKS:
        filters = _scaled(full, scale)
        for _ in range(convolutions):
            layers.append(Conv2d(channels, filters, 3, padding=1, bias=False))
            layers += [nn.BatchNorm2d(filters), nn.ReLU()]
            channels = filters
        layers.append(nn.MaxPool2d(2))
    return [*layers, nn.Flatten(), Linear(channels * area, classes)]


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
