"""Half the squared distance from the logits to the one-hot label: the loss of the theory."""

from typing import TYPE_CHECKING

from pcbias._training.losses import loss

if TYPE_CHECKING:
    from torch import Tensor


@loss(quadratic=True, at_zero=lambda classes: 0.5)
def squared(logits: "Tensor", labels: "Tensor") -> "Tensor":
    one_hot = logits.new_zeros(logits.shape).scatter_(1, labels[:, None], 1)
    return 0.5 * (logits - one_hot).square().sum(1)
