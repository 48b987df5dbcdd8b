"""One layer of a stack of dense networks, and the ways to update it."""

from torch import Tensor

from pcbias._conditions.condition import Condition
from pcbias._training.kernels import products, thin
from pcbias._training.optimisers import Rate, Updater, representable


class Layer:
    """Weights W [M, out, in] under any optimiser."""

    def __init__(self, weight: Tensor, condition: Condition) -> None:
        self.weight = weight
        self._decay = condition.weight_decay
        self._optimiser = Updater([weight], [], condition)

    def tensors(self) -> list[Tensor]:
        return self._optimiser.state

    def down(self, s: Tensor) -> Tensor:
        """s W."""
        return thin.times(s, self.weight)

    def up(self, s: Tensor, g: Tensor, lr: Rate) -> Tensor:
        """Return g Wᵀ, and then descend along the gradient sᵀ g."""
        following = thin.times_transposed(g, self.weight)
        self.update(s, g, lr)
        return following

    def update(self, s: Tensor, g: Tensor, lr: Rate) -> None:
        self._optimiser.step([products.times(s.mT, g).to(self.weight.dtype)], lr)


class TopLayer(Layer):
    """The last layer of the class-space step, where s is the identity."""

    def __init__(self, weight: Tensor, condition: Condition) -> None:
        super().__init__(weight, condition)
        self._plain = condition.part("optimizer").plain(condition) and not condition.weight_decay

    def down(self, s: Tensor) -> Tensor:
        return self.weight.clone()

    def up(self, s: Tensor, g: Tensor, lr: Rate) -> Tensor:
        # This skips the optimiser, whose overhead dominates a small step.
        if self._plain and not isinstance(lr, Tensor):
            self.weight.sub_(g, alpha=representable(lr, g.dtype))
        else:
            self._optimiser.step([g], lr)
        return g  # No layer follows the top one, so the caller ignores this.


class FusedLayer(Layer):
    """Plain SGD, with no gradient written to memory. A kernel also updates as it reads."""

    def up(self, s: Tensor, g: Tensor, lr: Rate) -> Tensor:
        if isinstance(lr, Tensor) or not thin.compiled(g.shape[1], self.weight):
            return super().up(s, g, lr)
        keep, rate = self._factors(lr)
        return thin.times_transposed_and_update(g, self.weight, s * rate, keep)

    def update(self, s: Tensor, g: Tensor, lr: Rate) -> None:
        if isinstance(lr, Tensor):  # `baddbmm_` takes only numbers for its factors.
            if self._decay:
                self.weight.mul_(1 - lr * self._decay)
            self.weight.baddbmm_(s.mT * lr, g, alpha=-1)
        else:
            products.add_to(self.weight, s.mT, g, *self._factors(lr))

    def _factors(self, lr: float) -> tuple[float, float]:
        dtype = self.weight.dtype
        return representable(1 - lr * self._decay, dtype), representable(-lr, dtype)


def layer_for(weight: Tensor, condition: Condition) -> Layer:
    plain = condition.part("optimizer").plain(condition) and condition.precision != "bfloat16"
    return (FusedLayer if plain else Layer)(weight, condition)
