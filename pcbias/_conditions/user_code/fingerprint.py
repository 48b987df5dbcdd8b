"""A hash of everything that a function can reach: its code, and the globals that the code names.

It follows the user's own functions, classes and modules, and stops at installed libraries. Any
other object is hashed as pickle would send it. Comments, layout, file names and unrelated code
don't affect it, so changing a sweep's grid doesn't retrain its networks.

No library gives a hash that is stable across processes and versions of Python, hence this one. It
decides ids and seeds, so any change to its values retrains every user's part.
"""

import collections
import contextlib
import dataclasses
import dis
import enum
import functools
import hashlib
import importlib.metadata
import inspect
import logging
import os
import pickle
import sys
from collections.abc import Iterator
from pathlib import PurePath
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import cloudpickle
import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._conditions.user_code.source import described, is_own, is_own_import, nested

_PLAIN = (type(None), type(...), bool, int, float, complex, str, range, slice)
# What Python keeps for itself in a class or a function.
_BOOKKEEPING = {
    *("__module__", "__doc__", "__dict__", "__weakref__", "__slotnames__", "_abc_impl"),
    *("__firstlineno__", "__static_attributes__", "__orig_bases__", "__parameters__"),
    *("__annotations__", "__annotate_func__", "__annotations_cache__", "__type_params__"),
}
_DATACLASS_OPTIONS = ("init", "eq", "order", "frozen")
_FIELD_OPTIONS = ("name", "default", "default_factory", "init", "compare", "kw_only")
_SLOTS = MemberDescriptorType, type(vars(collections.namedtuple("Row", "x"))["x"])
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_STABLE = ("torch", "torchvision", "numpy")  # An upgrade of these retrains nothing.
_distributions: dict[str, list[str]] = {}  # By the package that they install.


class Fingerprint:
    """The `digest` of `root`, and what was met on the way. Errors call it `name`."""

    def __init__(self, name: str, root: object) -> None:
        self._name = name
        self._seen: dict[int, tuple[int, object]] = {}
        self.modules: set[ModuleType] = set()  # The user's own.
        self.functions: list[FunctionType] = []  # The user's own.
        self.imported: set[str] = set()  # The user's modules that a function imports as it runs.
        self.words: set[str] = set()  # Every name and string.
        self.digest = self.hash(root)[:12]

    def hash(self, value: object) -> str:
        return hashlib.sha256("\0".join(self._tokens(value)).encode(errors="replace")).hexdigest()

    def _tokens(self, value: Any) -> Iterator[str]:
        if type(value) in _PLAIN:
            if isinstance(value, str):
                self.words.add(value)
            yield ascii(value)
        elif type(value) in (bytes, bytearray):
            yield from ("bytes", hashlib.sha256(value).hexdigest())
        elif type(value) in (tuple, list):
            yield from (type(value).__name__, *map(self.hash, value))
        elif type(value) in (set, frozenset):
            yield from ("set", *sorted(self.hash(item) for item in sorted(value, key=repr)))
        elif isinstance(value, CodeType):
            for code in nested(value):
                self.words.update(code.co_names, (c for c in code.co_consts if type(c) is str))
            yield described(value)
        elif id(value) in self._seen:
            yield f"again {self._seen[id(value)][0]}"
        else:
            self._seen[id(value)] = len(self._seen), value  # Held, so that its id isn't reused.
            yield from map(self.hash, self.parts(value))

    def parts(self, value: Any) -> list[object]:
        """The values that stand for an object in the hash."""
        if type(value) in (dict, MappingProxyType):
            return ["dict", *value.items()]
        if isinstance(value, ModuleType):
            if not self._is_own(value.__name__):
                return [self.library(value.__name__)]
            return [*sorted(item for item in vars(value).items() if not item[0].startswith("__"))]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            if not self._is_own(value.__module__):
                return [self.library(value.__module__), value.__qualname__]
            return [value.__name__, value.__bases__, *_members(value)]
        if isinstance(value, logging.Logger):
            return []
        if found := process_global(value):
            return list(found)
        if wrapped := wrapped_by(value):
            return wrapped
        if isinstance(value, PurePath):
            return ["path", str(value)]
        if isinstance(value, enum.Enum):
            return [type(value), value.value]
        if type(value).__module__.partition(".")[0] == "pcbias":
            return self._ours(value)
        if hasattr(type(value), "__torch_function__") and hasattr(type(value), "to_dense"):
            return ["tensor", str(value.dtype), value.requires_grad, _values(value)]
        if type(value) is np.ndarray or isinstance(value, np.generic):
            items = value.tolist() if value.dtype.hasobject else value.tobytes()
            return [type(value).__name__, str(value.dtype), value.shape, items]
        return self.pickled(value)

    def _function(self, function: FunctionType) -> list[object]:
        code, scope = function.__code__, function.__globals__
        cells = sorted(closure_of(function).items())
        if not self._is_own(scope.get("__name__", "")):  # It may be a decorator's wrapper.
            return [self.library(scope["__name__"]), code.co_qualname, [held for _, held in cells]]
        self.functions.append(function)
        steps = [step for each in nested(code) for step in dis.get_instructions(each)]
        names = {step.argval for step in steps if step.opname in _GLOBAL_LOADS}
        names -= {"__name__", "__annotations__"}  # A class's body loads these for itself.
        used = {name: scope[name] for name in sorted(names) if name in scope}
        if "__file__" in used:  # `python FILE` makes it absolute, and `pcbias run FILE` doesn't.
            used["__file__"] = os.path.abspath(used["__file__"])
        attributes = sorted(i for i in vars(function).items() if i[0] not in _BOOKKEEPING)
        defaults = function.__defaults__, function.__kwdefaults__
        return [code, defaults, attributes, cells, used, list(self._imports(steps, scope))]

    def _imports(self, steps: list[dis.Instruction], scope: dict[str, Any]) -> Iterator[object]:
        """The modules of a function's own `import` statements."""
        steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
        found: dict[str, object] = {}
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname != "IMPORT_NAME":
                continue
            if not (level.argval or is_own_import(step.argval)):
                found[step.argval] = self.library(step.argval)
                continue
            with contextlib.suppress(Exception):  # Calling the function will report it.
                top = __import__(step.argval, scope, None, names.argval, level.argval).__name__
                for name in {top, top if names.argval else step.argval}:
                    self.imported.add(name)
                    found[name] = sys.modules[name]
        return (found[name] for name in sorted(found))

    def _ours(self, value: Any) -> list[object]:
        """One of pcbias's objects. Fields at their defaults are left out, so we can add more."""
        if callable(function := getattr(value, "function", None)):
            return ["part", function]
        if dataclasses.is_dataclass(value):
            given = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
            return [type(value), *sorted((f.name, v) for f, v in given if v is not f.default)]
        return self.pickled(value)

    def library(self, name: str) -> str:
        """What stands for a library's module. Ours and the standard library's private ones move."""
        package = name.partition(".")[0]
        if package == "pcbias":
            return package
        if package in sys.stdlib_module_names:
            return name.partition("._")[0]
        return name if package in _STABLE else name + _installed_files(package)

    def pickled(self, value: Any) -> list[object]:
        """The values that pickle would send for an object."""
        try:
            reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception as error:
            if type(value).__module__ in ("types", "builtins") and "0x" not in repr(value):
                return [repr(value)]
            raise InputError(
                f"{self._name} uses a {type(value).__name__}, which can't be sent to a worker "
                f"({first_line(error)}). Make it inside the function, or do without it."
            ) from error
        if isinstance(reduced, str):
            module = pickle.whichmodule(value, reduced)  # type: ignore[attr-defined]
            return ["" if self._is_own(module) else self.library(module), reduced]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _is_own(self, name: str) -> bool:
        if (own := is_own(name)) and name != "__main__" and (module := sys.modules.get(name)):
            self.modules.add(module)
        return own


def wrapped_by(value: Any) -> list[object]:
    """What a method, a property, a partial or a cached function holds. Empty for anything else."""
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, functools.partial):
        return ["partial", value.func, value.args, sorted(value.keywords.items())]
    if isinstance(value, staticmethod | classmethod) or is_cached(value):
        return [type(value).__name__, value.__wrapped__]
    return []


def closure_of(function: FunctionType) -> dict[str, Any]:
    """A variable that hasn't been assigned yet is left out."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def _values(tensor: Any) -> np.ndarray:
    """As a numpy array. Narrow floats are widened, since numpy has no bfloat16."""
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if narrow else tensor).numpy(force=True)


def process_global(value: object) -> tuple[str, str] | None:
    """The module and name of `os.environ`, or of a global generator's method: `random.choice`."""
    if value is os.environ:
        return "os", "environ"
    name = getattr(value, "__name__", None) if inspect.isroutine(value) else None
    for module in ("random", "numpy.random"):
        if isinstance(name, str) and getattr(sys.modules.get(module), name, None) is value:
            return module, name
    return None


def is_cached(value: object) -> bool:
    """Whether it is a function under `functools.cache` or `lru_cache`."""
    return hasattr(type(value), "cache_info") and hasattr(value, "__wrapped__")


def _members(kind: type) -> list[tuple[str, object]]:
    """What the user wrote in a class. What Python adds to it differs from version to version."""
    members = {key: value for key, value in vars(kind).items() if key not in _BOOKKEEPING}
    if "__dataclass_fields__" in members:
        options = [getattr(members["__dataclass_params__"], key) for key in _DATACLASS_OPTIONS]
        fields = members["__dataclass_fields__"].values()
        declared = [options, *([getattr(f, key) for key in _FIELD_OPTIONS] for f in fields)]
    elif issubclass(kind, enum.Enum):
        declared = [[name, member.value] for name, member in kind.__members__.items()]
    elif issubclass(kind, tuple) and "_fields" in members:
        declared = [members["_fields"], members["_field_defaults"]]
    else:
        return sorted(members.items())

    def is_written(key: str, value: Any) -> bool:
        function = inspect.unwrap(value) if inspect.isroutine(value) else None
        if isinstance(function, FunctionType):  # Dataclasses make theirs in `__create_fn__`.
            made = function.__code__.co_qualname.startswith("__create_fn__")
            return function.__globals__.get("__name__") == kind.__module__ and not made
        return not (key.endswith("_") and key.startswith("_")) and not isinstance(value, _SLOTS)

    return [("", declared), *sorted(item for item in members.items() if is_written(*item))]


@functools.cache
def _installed_files(package: str) -> str:
    """The hashes of a package's Python files, which a reinstall can change under one version."""
    if package not in _distributions:  # Listing them is slow, but it may be newly installed.
        _distributions.update(importlib.metadata.packages_distributions())
    owners = _distributions.get(package, [])
    records = (importlib.metadata.distribution(name).read_text("RECORD") or "" for name in owners)
    return "".join(sorted({line for text in records for line in text.split() if ".py,sha" in line}))
