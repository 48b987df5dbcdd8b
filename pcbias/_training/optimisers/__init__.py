"""Optimisers: torch.optim's rules, for gradients from anywhere, with their state in tensors.

An optimiser is a function that updates a list of parameters in place. It takes the gradients, the
parameters, what it remembers of them, the learning rate and the weight decay. It may run in a CUDA
graph, so it can read no tensor's value in Python. `own.py` has the other kind, which makes an
object of `torch.optim`.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from pcbias._conditions.condition import Condition
from pcbias._conditions.part import Part

if TYPE_CHECKING:
    from torch import Tensor

# In a CUDA graph, a rate that changes is a tensor of no axes, of the weights' type and device.
Rate: TypeAlias = "float | Tensor"


@dataclass(frozen=True, eq=False, repr=False)
class Optimiser(Part):
    kind = "optimizer"
    supplied = 5

    _: KW_ONLY
    listed_before: str = "weight_decay"
    # How many tensors of a parameter's shape it remembers, and whether it also counts the steps.
    slots: Callable[[Condition], int] = lambda _: 0
    counts_steps: bool = False
    elementwise: bool = False  # Whether it can update a stack of members' weights as one tensor.
    descends: bool = False  # Whether it is SGD, with or without momentum.
    needs_network: bool = False  # Whether it makes a torch optimiser, so that only autograd serves.
    decays: bool = False  # Whether such a function takes the weight decay, after the rate.

    def plain(self, condition: Condition) -> bool:
        """Whether an update is a multiple of the weights plus a multiple of the gradient."""
        return self.descends and not self.slots(condition)


def optimiser(**traits: Any) -> Callable[[Callable[..., Any]], Optimiser]:
    return Optimiser.declare(None, {}, traits)


class Updater:
    """A condition's optimiser on some parameters. Only the kernels are decayed."""

    def __init__(self, kernels: Sequence["Tensor"], others: Sequence["Tensor"], c: Condition):
        import torch

        (call,) = c.calls("optimizer")
        self.parameters, self._update, self._no_grad = (
            [*kernels, *others],
            call.load(),
            torch.no_grad,
        )
        self._groups = [
            (range(len(kernels)), c.weight_decay),
            (range(len(kernels), len(self.parameters)), 0.0),
        ]
        self._slots = [
            [p, *(torch.zeros_like(p) for _ in range(call.part.slots(c)))]
            + [p.new_zeros((), dtype=torch.float32)] * call.part.counts_steps
            for p in self.parameters
        ]

    @property
    def state(self) -> list["Tensor"]:
        return [tensor for kind in zip(*self._slots, strict=True) for tensor in kind]

    def descend(self, loss: Callable[[], "Tensor"], lr: Rate) -> None:
        import torch

        self.step(torch.autograd.grad(loss(), self.parameters, allow_unused=True), lr)

    def memory(self) -> list[Any]:
        """What a checkpoint needs besides `state`."""
        return []

    def remember(self, memory: list[Any]) -> None:
        """The inverse of `memory`."""

    def step(self, gradients: Sequence["Tensor | None"], lr: Rate) -> None:
        """From gradients in the order of `parameters`. One that has none is left as it is."""
        for group, decay in self._groups:
            if live := [(g, *self._slots[i]) for i in group if (g := gradients[i]) is not None]:
                dtype = live[0][0].dtype
                rate = representable(lr, dtype) if isinstance(lr, int | float) else lr
                found, parameters, *memory = map(list, zip(*live, strict=True))
                with self._no_grad():
                    self._update(found, parameters, memory, rate, representable(decay, dtype))


@functools.lru_cache(64)
def representable(factor: float, dtype: Any) -> float:
    """torch raises on a factor that overflows. Such a run should diverge like any other."""
    import torch

    largest = torch.finfo(dtype).max
    return max(-largest, min(factor, largest))
