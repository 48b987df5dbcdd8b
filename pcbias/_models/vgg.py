"""The paper's convolutional networks: st-VGG (a stripped VGG), its linear twin, and VGG-19."""

import functools
import math
from typing import TYPE_CHECKING

from pcbias._conditions.condition import Condition
from pcbias._conditions.rules import POSITIVE, Setting
from pcbias._data.dataset import Outline
from pcbias._models.classifier import (
    ClassifierCost,
    Size,
    check_training,
    classifier,
    largest_stack,
    require_images,
)

if TYPE_CHECKING:
    from torch import nn

_STVGG_BLOCKS = ((32, 3), (64, 3), (128, 3), (256, 2))  # Filters and kernel size.
_VGG19_BLOCKS = ((64, 2), (128, 2), (256, 4), (512, 4), (512, 4))  # Filters and convolutions.
_SIZES = {
    "stvgg": Size(1.2e6, 4.5e7, 3e5),
    "linear-stvgg": Size(1.2e6, 4.5e7, 1.5e5),
    "vgg19": Size(2e7, 4e8, 1e6),
}
_GPU_STREAMS_BYTES = 7e8  # For a block's networks, each on a CUDA stream of its own.


class CnnCost(ClassifierCost):
    @property
    def size(self) -> Size:
        c, (_, height, width) = self.condition, self.data.shape
        smallest = 1 if c.model == "vgg19" else 0.25  # Smaller images are enlarged.
        return _SIZES[c.model].scaled(c.filter_scale, max(height * width / 32**2, smallest))

    def stack(self, on_gpu: bool) -> int:
        return largest_stack(min(10, _GPU_STREAMS_BYTES / self.memory)) if on_gpu else 1

    def gpu_share(self, members: int) -> float:
        """VGG-19 keeps a whole card busy."""
        return 1.0 if self.condition.model == "vgg19" else super().gpu_share(members)

    def gpu_memory(self, members: int) -> float:
        """A stream caches memory for ordinary steps, for its graphs, and for evaluation."""
        return 3 * super().gpu_memory(members)


def _check(condition: Condition, data: Outline, members: int) -> None:
    require_images(condition.model, "Use model=linear or model=mlp", data)
    check_training(condition, data, members)


_convolutional = functools.partial(
    classifier,
    layers="convolutional",
    cost=CnnCost,
    check=_check,
    settings={
        "filter_scale": Setting(
            1.0,
            POSITIVE.within_float32(),
            "A factor on a built-in CNN's numbers of filters and units",
        )
    },
)


@_convolutional(
    compact=True, recipe={"lr": 0.035, "lr_decay": 1.8, "lr_decay_every": 600, "weight_decay": 0.01}
)
def stvgg(shape: tuple[int, ...], classes: int, *, filter_scale: float) -> "list[nn.Module]":
    from torch import nn

    from pcbias._models.layers import Conv2d, Linear

    layers, area = _entry(shape, poolings=len(_STVGG_BLOCKS))
    channels = shape[0]
    for full, kernel in _STVGG_BLOCKS:
        filters = _scaled(full, filter_scale)
        for _ in range(2):
            if kernel == 2:  # Same padding for an even kernel is one-sided.
                layers.append(nn.ZeroPad2d((0, 1, 0, 1)))
            layers += [Conv2d(channels, filters, kernel, padding=(kernel - 1) // 2), nn.ELU()]
            channels = filters
        layers += [nn.MaxPool2d(2), nn.Dropout(0.25)]
    hidden = _scaled(512, filter_scale)
    layers += [nn.Flatten(), Linear(channels * area, hidden), nn.ELU(), nn.Dropout(0.5)]
    return [*layers, Linear(hidden, classes)]


@_convolutional(name="linear-stvgg", linear=True, compact=True)
def linear_stvgg(shape: tuple[int, ...], classes: int, *, filter_scale: float) -> "list[nn.Module]":
    from pcbias._training.steps.conv_linear import linear_layers

    return linear_layers(stvgg(shape, classes, filter_scale=filter_scale))


@_convolutional(  # It has no compact matrix, since batch norm is no fixed linear map.
    recipe={
        "lr": 0.05,
        "momentum": 0.9,
        "lr_decay": 2.0,
        "lr_decay_every": 10_000,
        "weight_decay": 0.0005,
    }
)
def vgg19(shape: tuple[int, ...], classes: int, *, filter_scale: float) -> "list[nn.Module]":
    from torch import nn

    from pcbias._models.layers import Conv2d, Linear

    layers, area = _entry(shape, poolings=len(_VGG19_BLOCKS))
    channels = shape[0]
    for full, convolutions in _VGG19_BLOCKS:
        filters = _scaled(full, filter_scale)
        for _ in range(convolutions):
            layers.append(Conv2d(channels, filters, 3, padding=1, bias=False))
            layers += [nn.BatchNorm2d(filters), nn.ReLU()]
            channels = filters
        layers.append(nn.MaxPool2d(2))
    return [*layers, nn.Flatten(), Linear(channels * area, classes)]


def _scaled(filters: int, scale: float) -> int:
    return max(1, round(filters * scale))


def _entry(shape: tuple[int, ...], poolings: int) -> "tuple[list[nn.Module], int]":
    """Layers that make rows into images large enough to pool, and the pixels left at the end."""
    from torch import nn

    _, height, width = shape
    factor = math.ceil(2**poolings / min(height, width))
    layers: list[nn.Module] = [nn.Unflatten(1, shape)]
    if factor > 1:
        layers.append(nn.Upsample(scale_factor=factor))
    return layers, (height * factor >> poolings) * (width * factor >> poolings)
