"""Optimisers that are objects of `torch.optim`, made for one whole network: a user's, and Muon."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, overload

from pcbias._base.errors import InputError
from pcbias._conditions.condition import Condition
from pcbias._training.optimisers import Optimiser


@dataclass(frozen=True, eq=False, repr=False)
class TorchOptimiser(Optimiser):
    """Its function takes the network and the learning rate."""

    supplied = 2
    other_values = "Or give a function under @pcbias.optimizer."

    _: KW_ONLY
    needs_network: bool = True
    slots: Callable[[Condition], int] = lambda _: 2  # A guess, for the sizes of blocks.

    def __post_init__(self) -> None:
        if isinstance(self.function, type):
            raise InputError(
                "Put @pcbias.optimizer on a function of (network, lr) that returns "
                f"{self.function.__name__}(network.parameters(), lr), and not on the class."
            )
        super().__post_init__()


@overload
def optimizer(function: Callable[..., Any], /) -> TorchOptimiser: ...
@overload
def optimizer(
    *, version: str | int | None = None, **traits: Any
) -> Callable[[Callable[..., Any]], TorchOptimiser]: ...
def optimizer(function: Any = None, /, *, version: Any = None, **traits: Any) -> Any:
    """Make a function into a value for the setting `optimizer`.

    The function takes a member's network, the learning rate and its own parameters. It returns a
    torch optimiser, which is stepped with a closure, or a list of them for different weights.

    `version` names the code in ids, in place of its hash, so that results are retrained only when
    the version changes.
    """
    return TorchOptimiser.declare(function, {"version": version}, traits)
