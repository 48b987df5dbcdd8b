"""How to read each kind of object that a user's network can reach, and how to fill it again."""

import builtins
import functools
import json
import logging
import random
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcbias._base.errors import InputError
from pcbias._conditions.user_code.fingerprint import Fingerprint, is_own

_GENERATORS = random.Random | np.random.Generator | np.random.RandomState | torch.Generator
_FILLABLE = (dict, list, deque, set, CellType, type, _GENERATORS)
# These hold nothing that can change a result, apart from what `links` finds in them.
_INERT = (
    *(MethodType, BuiltinFunctionType, property, weakref.ref, logging.Logger),
    *(type(threading.Lock()), type(threading.RLock())),
)


class Unsaveable(Exception):
    """No checkpoint can be taken. The message names what is in the way."""


def is_array(value: object) -> bool:
    numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    return numeric or isinstance(value, Tensor)


def contents(value: Any) -> tuple[Any, ...]:
    """What may change in an object. Arrays have `values_of`, and attributes are among `links`."""
    if is_array(value) or value is vars(builtins):
        return ()
    if isinstance(value, dict):
        # Python notes in a module's globals the warnings that it has shown.
        return tuple(item for item in value.items() if item[0] != "__warningregistry__")
    if isinstance(value, list | deque | set | frozenset | tuple):
        return tuple(value)
    if isinstance(value, CellType):
        return () if value == CellType() else (value.cell_contents,)
    if isinstance(value, type):
        return tuple(item for item in _members(value) if not _is_code(item[1]))
    if isinstance(value, _GENERATORS):
        return (json.dumps(_generator_state(value), default=lambda array: array.tolist()),)
    if isinstance(value, _INERT) or type(value).__dictoffset__:
        return ()
    try:  # It can't be filled, so it has to stay as it is.
        return (Fingerprint("", value).digest,)
    except InputError as error:
        raise Unsaveable(f"a {type(value).__name__}") from error


def links(value: Any) -> tuple[Any, ...]:
    """The objects that one leads to for good. They end where a library's code begins."""
    if isinstance(value, Tensor | logging.Logger):
        return ()
    if isinstance(value, FunctionType):
        own = is_own(value.__globals__.get("__name__", ""))
        scope = (value.__globals__, value.__defaults__, vars(value)) if own else ()
        return *scope, value.__closure__  # A library's decorator may hold the user's function.
    if isinstance(value, type):
        return (*(v for _, v in _members(value) if _is_code(v)), *value.__bases__)
    if isinstance(value, ModuleType):
        return (vars(value),) if is_own(value.__name__) else ()
    if isinstance(value, MethodType | BuiltinFunctionType):
        return value.__self__, getattr(value, "__func__", None)
    if isinstance(value, property):
        return (value.fget,)
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    return (vars(value), type(value)) if type(value).__dictoffset__ else ()


def values_of(array: Tensor | np.ndarray) -> Tensor:
    if isinstance(array, Tensor):
        return array.detach()
    return torch.from_numpy(np.frombuffer(array.tobytes(), np.uint8).copy())


def require_fillable(value: object) -> None:
    if not isinstance(value, _FILLABLE):
        raise Unsaveable(f"a {type(value).__name__} that changes as it trains")


def require_own_memory(made: Sequence[object], built: Sequence[object]) -> None:
    """A view that is restored as a copy would no longer follow the tensor that it views."""

    def storages(values: Sequence[object]) -> set[int]:
        dense = (v for v in values if isinstance(v, Tensor) and v.layout == torch.strided)
        return {tensor.untyped_storage().data_ptr() for tensor in dense if tensor.numel()}

    if storages(made) & storages(built):
        raise Unsaveable("a view of a parameter or buffer")


def fill(value: Any, saved: Any) -> None:
    """The inverse of `contents` and `values_of`, in place."""
    if isinstance(value, Tensor):
        fill_tensor(value, saved)
    elif isinstance(value, np.ndarray):
        if value.tobytes() != saved.numpy().tobytes():  # It may be read-only.
            value[...] = saved.numpy().view(value.dtype).reshape(value.shape)
    elif isinstance(value, dict):
        value.clear()
        for key, item in saved:
            value[key] = item
    elif isinstance(value, list | deque | set):
        value.clear()
        value.update(saved) if isinstance(value, set) else value.extend(saved)
    elif isinstance(value, CellType):
        (value.cell_contents,) = saved
    elif isinstance(value, type):
        for name, item in saved:
            setattr(value, name, item)
    else:
        _set_generator(value, json.loads(*saved))


@torch.no_grad()
def fill_tensor(tensor: Tensor, saved: Tensor) -> None:
    if (tensor.shape, tensor.dtype) != (saved.shape, saved.dtype):
        tensor.data = saved.to(tensor.device)
    elif saved.layout != torch.strided or not torch.equal(tensor.cpu(), saved):
        tensor.copy_(saved)  # Only if it differs, since an expanded buffer can't be written to.


def _members(kind: type) -> list[tuple[str, Any]]:
    """Of a class of the user's own, less what Python keeps there for itself."""
    items = sorted(vars(kind).items()) if is_own(kind.__module__) else []
    return [(k, v) for k, v in items if _is_code(v) or not k.startswith(("__", "_abc_"))]


def _is_code(value: object) -> bool:
    return isinstance(value, FunctionType | property | staticmethod | classmethod)


def _generator_state(generator: Any) -> Any:
    if isinstance(generator, random.SystemRandom):
        return None
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.get_state()


def _set_generator(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(tuple(state))
    else:
        generator.set_state(torch.tensor(state, dtype=torch.uint8))
