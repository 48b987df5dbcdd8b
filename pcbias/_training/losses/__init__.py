"""Losses. Each is a function from logits [n, K] and labels [n] to a loss for each example."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, overload

from pcbias._base.errors import InputError
from pcbias._conditions.part import Part


@dataclass(frozen=True, eq=False, repr=False)
class Loss(Part):
    """The compiled step and the theory have formulas for the two kinds that the flags name.

    Such a loss also takes a stack of members at once: logits [M, K, n] and labels [M, n].
    """

    kind = "loss"
    supplied = 2
    other_values = "Or give a function under @pcbias.loss."

    _: KW_ONLY
    softmax: bool = False  # Its gradient is the logits' softmax less the one-hot label.
    quadratic: bool = False  # Its gradient is the logits less the one-hot label.
    # Its value where every logit is zero, from the number of classes. None if that isn't known.
    at_zero: Callable[[int], float | None] = lambda _: None

    def __post_init__(self) -> None:
        if isinstance(self.function, type):
            name = self.function.__name__
            raise InputError(f"A loss can't be a class. Give an instance: pcbias.loss({name}()).")
        super().__post_init__()

    @property
    def closed_form(self) -> bool:
        return self.softmax or self.quadratic


@overload
def loss(function: Callable[..., Any], /) -> Loss: ...
@overload
def loss(
    *, version: str | int | None = None, **traits: Any
) -> Callable[[Callable[..., Any]], Loss]: ...
def loss(function: Any = None, /, *, version: Any = None, **traits: Any) -> Any:
    """Make a function into a value for the setting `loss`.

    The function takes a batch's logits [n, classes], its labels [n] and its own parameters. It
    returns a loss for each example, and training minimises their mean.

    `version` names the code in ids, in place of its hash, so that results are retrained only when
    the version changes.
    """
    return Loss.declare(function, {"version": version}, traits)
