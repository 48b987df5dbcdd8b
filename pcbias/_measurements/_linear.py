"""Products of a dense linear network's layers, which the measurements of the theory share.

With S_l the product of the layers above layer l and P_l of those below it, the gradient scale
matrices of Eq. 3 are A_l = S_l S_lᵀ and B_l = P_lᵀ P_l.
"""

import itertools
import operator
from typing import TYPE_CHECKING

from pcbias._conditions.settings import Condition

if TYPE_CHECKING:
    from torch import Tensor


def in_theory(condition: Condition) -> bool:
    return condition.plain_descent and condition.loss == "squared"


def above(layers: list["Tensor"]) -> list["Tensor"]:
    """S_1 to S_L, each [M, K, width]."""
    members, classes, _ = layers[-1].shape
    identity = layers[0].new_ones(classes).diag().expand(members, -1, -1)
    return list(itertools.accumulate(layers[:0:-1], operator.matmul, initial=identity))[::-1]
