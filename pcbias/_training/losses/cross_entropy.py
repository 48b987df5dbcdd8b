"""Softmax cross-entropy, the default loss."""

import math
from typing import TYPE_CHECKING

from pcbias._training.losses import loss

if TYPE_CHECKING:
    from torch import Tensor


@loss(name="cross-entropy", softmax=True, at_zero=math.log)
def cross_entropy(logits: "Tensor", labels: "Tensor") -> "Tensor":
    return -logits.log_softmax(1).gather(1, labels[:, None])[:, 0]
