"""One layer of a stack of dense networks, and the ways to update it."""

import torch
from torch import Tensor

from pcbias._conditions.settings import Condition
from pcbias._training.kernels import thin
from pcbias._training.optimisers import is_plain_sgd, optimiser_for, representable

_PENDING_ROWS = 48  # Past about this rank, pending updates cost more to carry than to apply.


def layer_for(weight: Tensor, classes: int, condition: Condition) -> "Layer":
    """The quickest kind of layer for the class-space step at these shapes."""
    if not is_plain_sgd(condition):
        return Layer(weight, condition)
    # A CUDA graph replays the same work at every step, so updates aren't deferred on a GPU.
    large = weight.is_cpu and weight[0].numel() >= thin.LARGE
    if large and 4 * classes <= _PENDING_ROWS and not thin.compiled(classes, weight):
        return DeferredLayer(weight, condition)
    return FusedLayer(weight, condition)


class Layer:
    """Weights W [M, out, in] under any optimiser."""

    def __init__(self, weight: Tensor, condition: Condition) -> None:
        self.weight = weight
        self._decay = condition.weight_decay
        self._optimiser = optimiser_for([weight], [], condition)

    def flush(self) -> list[Tensor]:
        return self._optimiser.state

    def current(self) -> Tensor:
        return self.weight

    def down(self, s: Tensor) -> Tensor:
        """s W."""
        return thin.times(s, self.weight)

    def up(self, s: Tensor, g: Tensor, lr: float) -> Tensor:
        """Return g Wᵀ, and then descend along the gradient sᵀ g."""
        following = thin.times_transposed(g, self.weight)
        self.update(s, g, lr)
        return following

    def update(self, s: Tensor, g: Tensor, lr: float) -> None:
        self._optimiser.step([torch.bmm(s.mT, g).to(self.weight.dtype)], lr)


class TopLayer(Layer):
    """The last layer of the class-space step, where s is the identity."""

    def __init__(self, weight: Tensor, condition: Condition) -> None:
        super().__init__(weight, condition)
        self._plain = is_plain_sgd(condition) and not condition.weight_decay

    def down(self, s: Tensor) -> Tensor:
        return self.weight.clone()

    def up(self, s: Tensor, g: Tensor, lr: float) -> Tensor:
        if self._plain:  # This skips the optimiser, whose overhead dominates a small step.
            self.weight.sub_(g, alpha=representable(lr, g.dtype))
        else:
            self._optimiser.step([g], lr)
        return g  # No layer follows the top one, so the caller ignores this.


class FusedLayer(Layer):
    """Plain SGD, with no gradient written to memory. A kernel also updates as it reads."""

    def up(self, s: Tensor, g: Tensor, lr: float) -> Tensor:
        if not thin.compiled(g.shape[1], self.weight):
            return super().up(s, g, lr)
        keep, rate = self._factors(lr)
        return thin.times_transposed_and_update(g, self.weight, s * rate, keep)

    def update(self, s: Tensor, g: Tensor, lr: float) -> None:
        keep, rate = self._factors(lr)
        self.weight.baddbmm_(s.mT, g, beta=keep, alpha=rate)

    def _factors(self, lr: float) -> tuple[float, float]:
        dtype = self.weight.dtype
        return representable(1 - lr * self._decay, dtype), representable(-lr, dtype)


class DeferredLayer(Layer):
    """Plain SGD, on weights held as `scale · weight + leftᵀ right`.

    Without the kernels, an update is another pass over the weights. But it has rank K, so several
    can wait as factors and be applied in one product.
    """

    def __init__(self, weight: Tensor, condition: Condition) -> None:
        super().__init__(weight, condition)
        members, fan_out, fan_in = weight.shape
        self._left = weight.new_empty(members, _PENDING_ROWS, fan_out)
        self._right = weight.new_empty(members, _PENDING_ROWS, fan_in)
        self._rows = 0
        self._scale = 1.0

    def current(self) -> Tensor:
        left, right = self._pending()
        return torch.baddbmm(self.weight, left.mT, right, beta=self._scale)

    def down(self, s: Tensor) -> Tensor:
        left, right = self._pending()
        return torch.bmm(s, self.weight).baddbmm_(torch.bmm(s, left.mT), right, beta=self._scale)

    def up(self, s: Tensor, g: Tensor, lr: float) -> Tensor:
        left, right = self._pending()
        following = torch.bmm(g, self.weight.mT)
        following.baddbmm_(torch.bmm(g, right.mT), left, beta=self._scale)
        self.update(s, g, lr)
        return following

    def update(self, s: Tensor, g: Tensor, lr: float) -> None:
        if self._rows + g.shape[1] > _PENDING_ROWS:
            self.flush()
        if self._decay:
            self._scale = representable(self._scale * (1 - lr * self._decay), g.dtype)
            self._pending()[0].mul_(1 - lr * self._decay)
        rows = slice(self._rows, self._rows + g.shape[1])
        self._left[:, rows], self._right[:, rows] = s * -lr, g
        self._rows = rows.stop

    def flush(self) -> list[Tensor]:
        left, right = self._pending()
        if self._rows:
            self.weight.baddbmm_(left.mT, right, beta=self._scale)
        self._rows, self._scale = 0, 1.0
        return [self.weight]

    def _pending(self) -> tuple[Tensor, Tensor]:
        return self._left[:, : self._rows], self._right[:, : self._rows]
