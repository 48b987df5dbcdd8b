"""Quicker ways to compute what the built-in convolutional networks compute."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """nn.Dropout with a generator of its own, and masks that don't depend on the layout."""

    def __init__(self, p: float, generator: torch.Generator) -> None:
        super().__init__(p)
        self._generator = generator

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return input
        kept = input.new_empty(input.shape, dtype=torch.bool)
        kept.bernoulli_(1 - self.p, generator=self._generator)
        return input * torch.empty_like(input).copy_(kept).div_(1 - self.p)


def with_faster_layers(
    network: nn.Sequential, generator: torch.Generator, layout: torch.memory_format
) -> nn.Sequential:
    """The same function of the same parameters."""
    layers: list[nn.Module] = []
    for layer in network:
        if isinstance(layer, nn.Dropout):
            layers.append(Dropout(layer.p, generator))
        elif isinstance(layer, nn.MaxPool2d) and isinstance(layers[-1], nn.ELU | nn.ReLU):
            # An activation commutes with max pooling, and after it has a quarter of the values.
            layers.insert(-1, layer)
        elif isinstance(layer, nn.ELU | nn.ReLU):
            # In place, ELU's gradient comes from its output, with no exp.
            layers.append(type(layer)(inplace=True))
        else:
            layers.append(layer)
    return nn.Sequential(*layers).to(memory_format=layout)
