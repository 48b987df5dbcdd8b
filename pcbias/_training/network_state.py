"""All that a user's network remembers, as the plain values that a checkpoint may hold.

Besides its parameters, `forward` may change buffers, attributes, generators, and the globals and
closures of its code. When the network is built, every object that it can reach gets a number. A
network that is built again from the same seed gets the same numbers, so a checkpoint can say what
each object holds now, and restoring it fills those objects in place. It names no code to run.
"""

import collections
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pcbias._training import reachable
from pcbias._training.reachable import Unsaveable

_PLAIN = (type(None), bool, int, float, str)
# What `forward` may make as it goes. An object of any other class would need its code to be run.
_EMPTY: dict[type, Callable[..., Any]] = {
    list: list,
    dict: dict,
    set: set,
    collections.OrderedDict: collections.OrderedDict,
    collections.deque: lambda longest: collections.deque(maxlen=longest),
    np.ndarray: np.empty,
    Tensor: lambda device: torch.empty(0, device=device),
}
_KINDS = {kind.__name__: kind for kind in _EMPTY}


class NetworkState:
    def __init__(self, network: nn.Module) -> None:
        self._device = next(network.parameters()).device
        self._objects: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._first: list[str] = []  # What each object held when the network was built.
        self._obstacle: Unsaveable | None = None
        self._encode((*network.modules(), *network.parameters(), *network.buffers()))
        try:
            for value in self._objects:  # The list grows as it is read.
                self._first.append(repr(self._contents(value)))
                self._encode(reachable.links(value))
        except Unsaveable as obstacle:  # The network can still train.
            self._obstacle = obstacle

    def save(self) -> dict[str, Any]:
        """Raises `Unsaveable` if a restored network might not go on as this one will."""
        if self._obstacle:
            raise Unsaveable(*self._obstacle.args)
        built, changed = len(self._first), {}
        try:
            for number, value in enumerate(self._objects):
                if reachable.is_array(value):
                    changed[number] = reachable.values_of(value)
                    continue
                now = self._contents(value)
                if number >= built or repr(now) != self._first[number]:
                    reachable.require_fillable(value)
                    changed[number] = now
            reachable.require_own_memory(self._objects[built:], self._objects[:built])
            made = [self._recipe(value) for value in self._objects[built:]]
            return {"layout": self._layout(), "made": made, "changed": changed}
        finally:
            self._forget_made()

    def restore(self, state: dict[str, Any]) -> None:
        if state["layout"] != self._layout():
            raise ValueError("the network is laid out differently")
        try:
            self._objects += [_EMPTY[_KINDS[k]](*self._decode(given)) for k, given in state["made"]]
            for number, saved in state["changed"].items():
                reachable.fill(self._objects[number], self._decode(saved))
        finally:
            self._forget_made()

    def _layout(self) -> list[str]:
        return [type(value).__name__ for value in self._objects[: len(self._first)]]

    def _forget_made(self) -> None:
        for value in self._objects[len(self._first) :]:
            self._numbers.pop(id(value), None)
        del self._objects[len(self._first) :]

    def _contents(self, value: Any) -> Any:
        before = len(self._objects)
        contents = self._encode(reachable.contents(value))
        if isinstance(value, set | frozenset) and len(self._objects) > before + 1:
            raise Unsaveable("a set of objects")  # Another process would number them differently.
        return contents

    def _recipe(self, value: Any) -> tuple[str, Any]:
        if type(value) not in _EMPTY or (getattr(value, "requires_grad", False) and value.is_leaf):
            raise Unsaveable(f"a {type(value).__name__} that it made while training")
        given: tuple[Any, ...] = ()
        if isinstance(value, collections.deque):
            given = (value.maxlen,)
        elif isinstance(value, np.ndarray):
            given = value.shape, value.dtype.str
        elif isinstance(value, Tensor):
            given = (value.device,)
        return type(value).__name__, self._encode(given)

    def _encode(self, value: Any) -> Any:
        """Plain values and tuples stand for themselves. A list is a kind and its description."""
        if type(value) in _PLAIN:
            return value
        if type(value) is tuple:
            return tuple(map(self._encode, value))
        if isinstance(value, np.generic) and type(value.item()) in _PLAIN:
            return ["scalar", (value.item(), value.dtype.str)]
        if isinstance(value, torch.Size):
            return ["size", tuple(value)]
        if isinstance(value, torch.dtype):
            return ["dtype", str(value).removeprefix("torch.")]
        if isinstance(value, torch.device):  # The block may resume on another kind of device.
            return ["device", None if value == self._device else str(value)]
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._objects)
            self._objects.append(value)
        return ["object", self._numbers[id(value)]]

    def _decode(self, saved: Any) -> Any:
        match saved:
            case tuple():
                return tuple(map(self._decode, saved))
            case ["object", number]:
                return self._objects[number]
            case ["scalar", (item, dtype)]:
                return np.array(item, dtype)[()]
            case ["size", sides]:
                return torch.Size(sides)
            case ["dtype", name] if isinstance(vars(torch).get(name), torch.dtype):
                return vars(torch)[name]
            case ["device", name]:
                return torch.device(name or self._device)
        return saved
