"""The networks, as plain PyTorch modules on flat rows [n, q]."""

import numpy as np
from torch import nn

from pcbias._families.user import networks as own
from pcbias._models import built_in
from pcbias._spec.settings import Condition


def build(
    condition: Condition, shape: tuple[int, ...], classes: int, rng: np.random.Generator
) -> nn.Sequential:
    """A newly initialised network on the CPU, for inputs of shape [channels, height, width]."""
    return (own if condition.network else built_in).build(condition, shape, classes, rng)
