"""Undoes what reading a user's model and data changes in them, so that their loop can't tell.

The state is found by following attributes, containers, closures and the globals that the user's
own functions name. Random generators are put back wherever they are found. Anything else is put
back only in modules, datasets, samplers and objects of the user's own classes, since a library's
object, such as a logger, may be in use by another thread.

`Fingerprint` walks objects too, but it sees copies, as pickle does, and reads every example. This
needs the live objects, and must not look into a large dataset.
"""

import contextlib
import functools
import gc
import operator
import random
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils.data import Dataset, Sampler

from pcbias._conditions.user_code.fingerprint import wrapped_by
from pcbias._conditions.user_code.source import is_own, nested

_PLAIN = frozenset({type(None), bool, int, float, str, bytes, *weakref.ProxyTypes})
_LONG = 100  # A container of more items, outside the model, is taken to hold examples.
_RESTORED = nn.Module, Dataset, Sampler, SimpleNamespace
_is_own = functools.cache(is_own)


class Undo(contextlib.ExitStack):
    """Saves the state of some data and a model. Leaving its `with` block puts the state back.

    The data's arrays may be too large to copy, so outside the model only vectors are saved. A long
    list or dict there gets its own items back, as a cache must, but changes inside them stay.
    """

    def __init__(self, data: Iterable[object], model: nn.Module | None = None) -> None:
        super().__init__()
        self._seen: dict[int, object] = {}  # It holds them, so that no id is used twice.
        self._generators: list[Any] = []
        self._in_libraries: list[object] = []  # Searched for generators alone.
        self.callback(np.random.set_state, np.random.get_state(legacy=False))
        self._save([random.random, torch.default_generator, *data], in_model=False)
        # A scripted module's tensors aren't among its attributes.
        tensors = [] if model is None else [*model.parameters(), *model.buffers()]
        self._save([model, *tensors], in_model=True)
        for value in self._unseen(self._in_libraries):
            self._in_libraries += _links(value, whole=False)
        for device in {each.device for each in tensors if not (each.is_cpu or each.is_meta)}:
            backend = torch.get_device_module(device)
            self.callback(backend.set_rng_state, backend.get_rng_state(device), device)

    def seed(self, seed: int = 0) -> None:
        """Make every generator draw the same in each run, until the block ends."""
        np.random.seed(seed)
        for generator in self._generators:
            if isinstance(generator, np.random.BitGenerator):
                generator.state = type(generator)(seed).state
            elif isinstance(generator, torch.Generator):
                generator.manual_seed(seed)
            else:
                generator.seed(seed)

    def _unseen(self, stack: list[Any]) -> Iterator[Any]:
        """Pop each new object off a stack that may grow. Generators are saved, not yielded."""
        while stack:
            if type(value := stack.pop()) in _PLAIN or id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            if isinstance(value, np.random.BitGenerator):
                self.callback(setattr, value, "state", value.state)
            elif isinstance(value, np.random.RandomState):
                self.callback(value.set_state, value.get_state(legacy=False))
            elif isinstance(value, torch.Generator):
                self.callback(value.set_state, value.get_state())
            elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
                self.callback(value.setstate, value.getstate())
            else:
                yield value
                continue
            self._generators.append(value)

    def _save(self, stack: list[Any], in_model: bool) -> None:
        for value in self._unseen(stack):
            if isinstance(value, Tensor | np.ndarray):
                if in_model or value.ndim == 1:
                    self._save_array(value)
            elif isinstance(value, Dataset if in_model else nn.Module):
                self._save(_links(value), not in_model)
            elif self._save_contents(value):
                stack += _links(value, whole=in_model)
            else:
                self._in_libraries += _links(value, whole=False)

    def _save_array(self, array: Tensor | np.ndarray) -> None:
        if isinstance(array, Tensor):
            if not (is_lazy(array) or array.is_meta) and array.layout == torch.strided:
                values = array.detach().to("cpu", copy=True)
                self.callback(_refill_tensor, array, array.data, values, array.requires_grad)
        elif array.flags.writeable and not isinstance(array, np.memmap):
            self.callback(np.copyto, array, array.copy())

    def _save_contents(self, value: Any) -> bool:
        """Returns whether to save the objects that it refers to as well."""
        if isinstance(value, dict | list | deque | set):
            self.callback(_refill, value, _flat(value))
        elif isinstance(value, FunctionType):
            scope = value.__globals__
            for name in _globals_of(value):
                self.callback(scope.__setitem__, name, scope[name])
        elif isinstance(value, CellType):
            for held in _links(value):
                self.callback(setattr, value, "cell_contents", held)
        elif isinstance(value, type):
            self.callback(_refill_class, value, _class_members(value))
        elif not isinstance(value, tuple | MethodType | functools.partial | property):
            return isinstance(value, _RESTORED) or _is_own(type(value).__module__)
        return True


def _links(value: Any, whole: bool = True) -> list[Any]:
    """The objects that it refers to, apart from libraries' code.

    Unless `whole`, a long container gives none, except one of datasets, as in ConcatDataset.
    """
    if isinstance(value, dict | list | tuple | deque | set):
        items = dict.values(value) if isinstance(value, dict) else value
        followed = whole or len(items) <= _LONG or isinstance(next(iter(items)), Dataset)
        return list(items) if followed else []
    if isinstance(value, FunctionType):
        named = (value.__globals__[name] for name in _globals_of(value))
        return [*named, value.__closure__, value.__defaults__, value.__kwdefaults__]
    if isinstance(value, CellType):
        return [] if value == CellType() else [value.cell_contents]
    if isinstance(value, type):
        return [*_class_members(value).values(), *value.__bases__]
    if isinstance(value, BuiltinMethodType):
        return [value.__self__]
    if wrapped := wrapped_by(value):
        return wrapped
    if isinstance(value, np.random.Generator):
        return [value.bit_generator]
    if isinstance(value, ModuleType):
        return _attributes(value) if _is_own(value.__name__) else []
    slots = gc.get_referents(value) if _is_own(type(value).__module__) else []
    return [*_attributes(value), type(value), *slots] if type(value).__dictoffset__ else slots


def _attributes(value: Any) -> list[Any]:
    """The `__dict__` and each of its values, so that even a long one is followed."""
    return [vars(value), *vars(value).values()]


def _globals_of(function: FunctionType) -> set[str]:
    """The globals that a function reads or assigns. Empty for a library's function."""
    names = {name for code in nested(function.__code__) for name in code.co_names}
    own = _is_own(function.__globals__.get("__name__", ""))
    return names & function.__globals__.keys() if own else set()


def _class_members(kind: type) -> dict[str, Any]:
    return dict(vars(kind)) if _is_own(kind.__module__) else {}


def _flat(container: Any) -> list[Any]:
    """A dict gives its keys, and then its values."""
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, saved: list[Any]) -> None:
    now = _flat(container)
    if len(now) == len(saved) and all(map(operator.is_, now, saved)):
        return
    container.clear()
    if isinstance(container, dict):
        for key, value in zip(saved, saved[len(saved) // 2 :], strict=False):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(saved)


def _refill_class(kind: type, saved: dict[str, Any]) -> None:
    for name, value in saved.items():
        if vars(kind).get(name) is not value:
            setattr(kind, name, value)


def _differ(a: Tensor, b: Tensor) -> bool:
    """NaN is the same as NaN here."""
    return not torch.equal(a, b) and bool(((a != b) & ((a == a) | (b == b))).any())


def _refill_tensor(tensor: Tensor, memory: Tensor, values: Tensor, requires_grad: bool) -> None:
    """`memory` is where its values were. Autograd sees no write, so a pending backward works."""
    if _differ(memory.cpu(), values):
        # An expanded axis repeats one stored value, and can't be written to as a whole.
        stored = tuple(slice(None if step else 1) for step in memory.stride())
        memory[stored] = values[stored]
    if not tensor.is_set_to(memory):
        tensor.data = memory
    if tensor.requires_grad != requires_grad:
        tensor.requires_grad_(requires_grad)
