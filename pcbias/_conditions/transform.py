"""The transform seam: a map of the inputs, fitted on the training split."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, overload

from pcbias._base.errors import InputError
from pcbias._conditions.user_code.part import Part


@dataclass(frozen=True, eq=False, repr=False)
class Transform(Part):
    """What `transform` makes of a function."""

    training_only: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if "training_only" in self.parameters:
            raise InputError(
                f"{self.name} has a parameter named training_only, which is pcbias's own. Rename "
                "it, or write @pcbias.transform(training_only=True)."
            )


@overload
def transform(function: Callable[..., Any], /) -> Transform: ...
@overload
def transform(
    *, training_only: bool = False, version: str | int | None = None
) -> Callable[[Callable[..., Any]], Transform]: ...
def transform(function: Any = None, /, *, training_only: bool = False, version: Any = None) -> Any:
    """Make a function into a value for the setting `transform`.

    The function takes a `TrainingSplit` and its own parameters. It returns a map from an array of
    examples to another of the same shape, which is applied to each split in turn.

    `training_only` leaves the test split as it is. `version` names the code in ids, in place of
    its hash, so that results are retrained only when the version changes.
    """
    make = functools.partial(Transform, version=version, training_only=training_only)
    return make if function is None else make(function)
