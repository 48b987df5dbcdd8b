"""Hashes a live network or optimiser, to tell whether training has changed what isn't saved."""

import builtins
import threading
import weakref
from collections import OrderedDict
from types import CodeType
from typing import Any

from torch import Tensor, nn

from pcbias._conditions.user_code.fingerprint import Fingerprint

_LOCKS = type(threading.Lock()), type(threading.RLock())


class StateHasher(Fingerprint):
    """A hash is compared only with a later one in the same process."""

    def __init__(self, stand_ins: dict[int, object]) -> None:
        """`stand_ins` has what to hash in place of an object, by the object's id."""
        self._stand_ins = stand_ins
        self._known: dict[int, tuple[str, object]] = {}  # It holds each, so that no id is reused.
        super().__init__("", None)

    def hash(self, value: object) -> str:
        """Unlike `Fingerprint`, this ignores whether two references lead to one object or to two.

        Loading a measurement that names the network's class replaces its globals with equal copies.
        """
        if isinstance(value, CodeType):  # Describing it by its source is slow.
            return str(builtins.hash(value))
        if type(value) in (dict, OrderedDict, set) and not value:  # Each module has a dozen.
            return ""
        if id(value) not in self._known:
            self._known[id(value)] = "cycle", value
            self._known[id(value)] = super().hash(value), value
        return self._known[id(value)][0]

    def library(self, name: str) -> str:
        return name

    def parts(self, value: Any) -> list[object]:
        if id(value) in self._stand_ins:
            extras = [vars(value), value._backward_hooks] if isinstance(value, Tensor) else []
            return [self._stand_ins[id(value)], *extras]
        if isinstance(value, nn.Module):  # A parametrized one refuses to be pickled.
            return [type(value), vars(value)]
        if isinstance(value, weakref.ref):  # As in an LSTM.
            return [value()]
        # Neither a lock nor torch.compile's counters can change a result.
        if isinstance(value, _LOCKS) or type(value).__module__.startswith("torch._dynamo."):
            return []
        return super().parts(value)

    def pickled(self, value: Any) -> list[object]:
        """A class's own `__getstate__` may leave attributes out."""
        return [vars(value) if type(value).__dictoffset__ else None, *super().pickled(value)]
