"""A user's own network as a setting: named by what its code does, and able to travel to workers."""

import functools
import io
import pkgutil
import re
from collections.abc import Callable
from typing import Any

from pcbias._base.errors import InputError, first_line

TORCHVISION = "torchvision:"


class Network(str):
    """The value of `model` for a network that isn't built in, such as `my_net@3f9a01bc22d7`.

    One that was read back from a store has its name alone.
    """

    pickled: bytes | None = None


def network_of(factory: Callable[..., Any]) -> Network:
    import cloudpickle

    from pcbias._spec.user_code.fingerprint import Fingerprint  # Slow to import, and seldom needed.

    if hasattr(factory, "state_dict") and not isinstance(factory, type):
        raise InputError(
            "model is a network that has been built already, and every member needs its own. "
            "Give its class, or a function of (shape, classes) that builds one."
        )
    inner = factory.func if isinstance(factory, functools.partial) else factory
    name = re.sub(r"\W", "", getattr(inner, "__name__", type(inner).__name__))
    found = Fingerprint(name, factory)
    network = Network(f"{name}@{found.digest}")
    for module in found.modules:  # Workers don't have the user's files.
        cloudpickle.register_pickle_by_value(module)
    try:
        network.pickled = _dumps(factory)
    except Exception as error:
        raise InputError(f"{name} can't be sent to a worker: {first_line(error)}.") from error
    finally:
        for module in found.modules:
            cloudpickle.unregister_pickle_by_value(module)
    return network


def _dumps(factory: object) -> bytes:
    import cloudpickle

    from pcbias._spec.user_code.fingerprint import global_generator, is_cached

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if found := global_generator(value):  # A copy of it would miss the member's seed.
                return pkgutil.resolve_name, (":".join(found),)
            if is_cached(value):  # It would be pickled as a name in a file that workers lack.
                return functools.cache, (value.__wrapped__,)
            return super().reducer_override(value)

    Pickler(buffer := io.BytesIO()).dump(factory)
    return buffer.getvalue()
