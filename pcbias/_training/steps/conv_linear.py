"""The class-space step for a linear convolutional network.

It is the step of `dense_linear`, with each S and G a batch of K pseudo-images. Going down applies
each layer's transpose, and going up applies the layer.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_input, conv2d_weight

from pcbias._conditions.condition import Condition
from pcbias._training.criterion import Criterion
from pcbias._training.optimisers import Rate, Updater
from pcbias._training.steps.learner import Learner, affine

_Weighted = nn.Conv2d | nn.Linear


def linear_layers(layers: Iterable[nn.Module]) -> list[nn.Module]:
    """With no activations or dropout, and pooling by the mean."""
    return [
        nn.AvgPool2d(2) if isinstance(layer, nn.MaxPool2d) else layer
        for layer in layers
        if not isinstance(layer, nn.ELU | nn.ReLU | nn.Dropout)
    ]


class Linearised:
    """A network read as a linear map."""

    def __init__(self, network: nn.Sequential, inputs: int) -> None:
        self.layers = linear_layers(network)
        probe = next(network.parameters()).new_zeros(1, inputs)
        self._shapes = []  # Of each layer's input.
        with torch.no_grad():
            for layer in self.layers:
                self._shapes.append(probe.shape[1:])
                probe = layer(probe)
        self._identity = torch.eye(probe.shape[1]).to(probe)

    @torch.no_grad()
    def down(self) -> tuple[list[Tensor], Tensor]:
        """The gradient of the logits in each layer's input and in the output; the bias [K]."""
        products, bias = [self._identity], torch.zeros_like(self._identity[0])
        for layer, shape in zip(reversed(self.layers), reversed(self._shapes), strict=True):
            if isinstance(layer, _Weighted) and layer.bias is not None:
                bias += _per_channel(products[0]) @ layer.bias
            products.insert(0, _transposed(layer, products[0], shape))
        return products, bias

    def logits(self, x: Tensor) -> Tensor:
        products, bias = self.down()
        return affine(products[0][None], bias[None, :, None], x)

    def compact(self) -> Tensor:
        return self.down()[0][0][None]


class ConvLinear(Learner):
    def __init__(self, network: nn.Sequential, condition: Condition, inputs: int) -> None:
        self._map = Linearised(network, inputs)
        parameters = list(network.parameters())
        self._optimiser = Updater(parameters[::2], parameters[1::2], condition)
        self._criterion = Criterion(condition)

    @torch.no_grad()
    def step(self, x: Tensor, targets: Tensor, lr: Rate) -> None:
        (weights, *above), bias = self._map.down()
        logits = affine(weights[None], bias[None, :, None], x[0])
        delta = self._criterion.gradient(logits, targets)[0]
        g, total = delta @ x[0], delta.sum(1)
        kernels, biases = [], []
        for layer, s in zip(self._map.layers, above, strict=True):
            if not isinstance(layer, _Weighted):
                g = layer(g)
                continue
            assert layer.bias is not None
            biases.append(total @ _per_channel(s))
            offset = torch.outer(total, layer.bias)
            if isinstance(layer, nn.Conv2d):
                kernels.append(conv2d_weight(g, layer.weight.shape, s, padding=layer.padding))
                g = functional.conv2d(g, layer.weight, padding=layer.padding)
                g += offset[:, :, None, None]
            else:
                kernels.append(s.T @ g)
                g = torch.addmm(offset, g, layer.weight.T)
        self._optimiser.step([*kernels, *biases], lr)

    def logits(self, x: Tensor) -> Tensor:
        return self._map.logits(x)

    def tensors(self) -> list[Tensor]:
        return self._optimiser.state

    def compact(self) -> Tensor:
        return self._map.compact()


def _per_channel(s: Tensor) -> Tensor:
    return s.sum((2, 3)) if s.ndim == 4 else s


def _transposed(layer: nn.Module, s: Tensor, shape: torch.Size) -> Tensor:
    """Apply the transpose of a layer whose inputs have this shape."""
    match layer:
        case nn.Linear():
            return s @ layer.weight
        case nn.Conv2d():
            return conv2d_input((len(s), *shape), layer.weight, s, padding=layer.padding)
        case nn.AvgPool2d():  # Pooling drops an odd last row or column.
            spread = functional.interpolate(s / 4, scale_factor=2)
            return functional.pad(spread, (0, shape[2] % 2, 0, shape[1] % 2))
        case nn.Upsample():
            return functional.avg_pool2d(s, s.shape[2] // shape[1], divisor_override=1)
        case nn.ZeroPad2d():
            return s[:, :, : shape[1], : shape[2]]
        case nn.Flatten() | nn.Unflatten():
            return s.reshape(len(s), *shape)
    raise TypeError(f"{layer} is not linear")
