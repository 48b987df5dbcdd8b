"""What training needs of a family of networks, and the form in which users meet a network."""

from typing import Protocol

import numpy as np
import torch
from torch import nn

from pcbias._conditions.settings import Condition
from pcbias._data.prepare import Prepared
from pcbias._training.steps.learner import Learner


class Networks(Protocol):
    """A family's `networks` module."""

    def build(
        self, condition: Condition, shape: tuple[int, ...], classes: int, rng: np.random.Generator
    ) -> nn.Sequential:
        """A newly initialised network on the CPU, from flat rows [n, q] to logits [n, K]."""

    def learner(
        self,
        networks: list[nn.Sequential],
        condition: Condition,
        data: Prepared,
        device: torch.device,
    ) -> Learner:
        """The quickest exact way for these networks to take their steps."""


def on_examples(network: nn.Sequential) -> nn.Module:
    """The same layers, taking examples in their own shape. A user's module comes back as it was."""
    first, *rest = network
    layers = rest if isinstance(first, nn.Unflatten | nn.Identity) else [nn.Flatten(), *network]
    return layers[0] if len(layers) == 1 else nn.Sequential(*layers)
