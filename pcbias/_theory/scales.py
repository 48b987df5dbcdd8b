"""What Hacohen and Weinshall's theory says of a dense linear network before it is trained.

Layer l's share of a step on the compact matrix is A_l · Er · B_l (their Eq. 2), where A_l comes
from the layers above it and B_l from those below. In a wide network, A_l ≈ α_l I and B_l ≈ β_l I.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from pcbias._conditions.condition import Condition


def initial_variance(c: Condition, fan_in: int, fan_out: int, first: bool, last: bool) -> float:
    if c.init == "he":
        return 2 * c.init_scale**2 / fan_in
    if c.init == "variant" and (first or last):
        return c.init_scale**2 / (fan_in if last else fan_out)
    return 2 * c.init_scale**2 / (fan_in + fan_out)


@dataclass(frozen=True)
class Scales:
    """Expected values over the initialisation."""

    alpha: np.ndarray  # [L]
    beta: np.ndarray  # [L]
    variance: float  # Of one entry of the compact matrix.

    @property
    def gain(self) -> float:
        """The factor on the learning rate. It is the L of Eq. 4 only where every α·β is 1."""
        return float(self.alpha @ self.beta)


def scales(condition: Condition, inputs: int, classes: int) -> Scales:
    sizes = np.array([inputs, *condition.hidden, classes])
    variances = np.array(
        [
            initial_variance(condition, *fans, i == 0, i == condition.depth - 1)
            for i, fans in enumerate(itertools.pairwise(sizes))
        ]
    )
    downward, upward = variances * sizes[:-1], variances * sizes[1:]
    alpha = np.cumprod([1, *downward[:0:-1]])[::-1]
    beta = np.cumprod([1, *upward[:-1]])
    return Scales(alpha, beta, float(alpha[0] * variances[0]))
