"""A user's own network as a value for the setting `model`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, overload

from pcbias._base.errors import InputError
from pcbias._conditions.user_code.code import checked_version


@dataclass(frozen=True, eq=False)
class Network:
    """A function or class that builds a network, and perhaps a version that stands for its hash."""

    factory: Callable[..., Any]
    version: str | None = None

    def __post_init__(self) -> None:
        if hasattr(self.factory, "state_dict") and not isinstance(self.factory, type):
            raise InputError(
                "model is a network that has been built already, and every member needs its own. "
                "Give its class, or a function of (shape, classes) that builds one."
            )

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.factory(*arguments, **keywords)

    @classmethod
    def of(cls, model: Callable[..., Any]) -> "Network":
        return model if isinstance(model, cls) else cls(model)


@overload
def network(factory: Callable[..., Any], /, *, version: str | int) -> Network: ...
@overload
def network(*, version: str | int) -> Callable[[Callable[..., Any]], Network]: ...
def network(factory: Any = None, /, *, version: str | int) -> Any:
    """Pin a network's identity: `model=network(small_cnn, version=1)`, or use it as a decorator.

    The version names the code in ids, in place of its hash, so that members are retrained only
    when the version changes.
    """
    make = functools.partial(Network, version=checked_version(version))
    return make if factory is None else make(factory)
