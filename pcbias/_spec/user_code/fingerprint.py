"""A hash of everything that a function can reach: its code, and the globals that the code names.

It follows the user's own functions, classes and modules to their ends, and stops at installed
libraries. Comments, layout, file names and the rest of the file leave it as it is, so that changing
a sweep's grid doesn't retrain its networks.
"""

import dis
import functools
import hashlib
import importlib.metadata
import importlib.util
import inspect
import logging
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from pcbias._base.errors import InputError, first_line

_PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, range, slice)
_BOOKKEEPING = ("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "_abc_impl")
# Generated from a class's annotations and defaults, which are hashed themselves.
_GENERATED = ("__dataclass_fields__", "__dataclass_params__", "__slotnames__")
_STABLE = ("torch", "torchvision", "numpy", "pcbias")  # An upgrade of these retrains nothing.
# Released ids rest on the modules that these classes were in then.
_RELEASED_IN = {
    "Data": "pcbias._source",
    "Error": "pcbias._errors",
    "InputError": "pcbias._errors",
    "Estimate": "pcbias.analysis._loc",
    "Grid": "pcbias._sweep",
    "Sweep": "pcbias._sweep",
    "Recorder": "pcbias._recorder",
}


class Fingerprint:
    def __init__(self, name: str, root: object) -> None:
        self._name = name
        self._seen: dict[int, tuple[int, object]] = {}
        self.modules: set[ModuleType] = set()  # The user's own, that it reached.
        self.digest = self._hash(root)[:12]

    def _hash(self, value: object) -> str:
        return hashlib.sha256("\0".join(self._tokens(value)).encode(errors="replace")).hexdigest()

    def _tokens(self, value: Any) -> Iterator[str]:
        if type(value) in _PLAIN:
            yield repr(value)
        elif type(value) in (tuple, list):
            yield from (type(value).__name__, *map(self._hash, value))
        elif type(value) in (set, frozenset):
            yield from ("set", *sorted(self._hash(item) for item in sorted(value, key=repr)))
        elif isinstance(value, CodeType):
            yield from self._code(value)
        elif id(value) in self._seen:
            yield f"again {self._seen[id(value)][0]}"
        else:
            self._seen[id(value)] = len(self._seen), value  # Held, so that its id isn't reused.
            yield from map(self._hash, self._parts(value))

    def _parts(self, value: Any) -> list[object]:
        if type(value) is dict:
            return ["dict", *value.items()]
        if isinstance(value, ModuleType):
            if not self._is_own(value.__name__):
                return [_library(value.__name__)]
            return [item for item in vars(value).items() if not item[0].startswith("__")]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            if not self._is_own(value.__module__):
                return [_home(value), value.__qualname__]
            skipped = _BOOKKEEPING + _GENERATED
            return [value.__bases__, *(i for i in vars(value).items() if i[0] not in skipped)]
        if isinstance(value, logging.Logger):
            return []
        if found := global_generator(value):
            return list(found)
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, staticmethod | classmethod) or is_cached(value):
            return [type(value).__name__, value.__wrapped__]
        if isinstance(value, MappingProxyType):
            return list(value.items())
        if hasattr(type(value), "__torch_function__") and hasattr(type(value), "tolist"):
            return [str(value.dtype), repr(value.tolist())]
        return self._reduced(value)

    def _function(self, function: FunctionType) -> list[object]:
        code, scope = function.__code__, function.__globals__
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        if not self._is_own(scope.get("__name__", "")):  # It may be a decorator's wrapper.
            return [_library(scope["__name__"]), code.co_qualname, cells]
        names = sorted({name for name in self._globals(code) if name in scope})
        defaults = function.__defaults__, function.__kwdefaults__, vars(function)
        return [code, defaults, cells, [(name, scope[name]) for name in names]]

    def _code(self, code: CodeType) -> Iterator[str]:
        yield repr((code.co_varnames, code.co_argcount, code.co_kwonlyargcount))
        for step in dis.get_instructions(code):
            constant = step.opcode in dis.hasconst
            yield f"{step.opname} {self._hash(step.argval) if constant else step.argval}"
            if step.opname == "IMPORT_NAME":
                yield _library(step.argval)

    def _globals(self, code: CodeType) -> Iterator[str]:
        for step in dis.get_instructions(code):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield step.argval
            elif step.opname == "IMPORT_NAME" and _is_local(step.argval):
                raise InputError(
                    f"{self._name} imports {step.argval or 'a module'} inside {code.co_name}, "
                    "where workers won't find it. Import it at the top of the file."
                )
            elif isinstance(step.argval, CodeType):
                yield from self._globals(step.argval)

    def _reduced(self, value: Any) -> list[object]:
        try:
            reduced = value.__reduce_ex__(4)
        except Exception as error:
            if type(value).__module__ in ("types", "builtins") and "0x" not in repr(value):
                return [repr(value)]
            raise InputError(
                f"{self._name} uses a {type(value).__name__}, which can't be sent to a worker "
                f"({first_line(error)}). Make it inside the function, or do without it."
            ) from error
        if isinstance(reduced, str):
            module = getattr(value, "__module__", None) or "builtins"
            return ["" if self._is_own(module) else _library(module), reduced]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _is_own(self, name: str) -> bool:
        if (own := is_own(name)) and name != "__main__" and (module := sys.modules.get(name)):
            self.modules.add(module)
        return own


def is_own(name: str) -> bool:
    """Whether the module of this name is the user's, and not a library's or ours."""
    module = sys.modules.get(name)
    if module is None or name == "__main__":  # A sweep file, or a notebook.
        return True
    file = getattr(module, "__file__", None) or next(iter(vars(module).get("__path__", ())), "")
    return bool(file) and name.partition(".")[0] != "pcbias" and not is_installed(file)


def global_generator(value: object) -> tuple[str, str] | None:
    """The module and name of a function such as `random.choice`, which is a method in disguise."""
    name = getattr(value, "__name__", None) if inspect.isroutine(value) else None
    for module in ("random", "numpy.random"):
        if isinstance(name, str) and getattr(sys.modules.get(module), name, None) is value:
            return module, name
    return None


def is_cached(value: object) -> bool:
    return hasattr(type(value), "cache_info")


def _home(kind: type) -> str:
    """Where a library's class is from. Ours may move between modules and retrain nothing."""
    if kind.__module__.partition(".")[0] == "pcbias":
        return _RELEASED_IN.get(kind.__qualname__, "pcbias")
    return _library(kind.__module__)


def _library(name: str) -> str:
    package = name.partition(".")[0]
    return (
        name if package in _STABLE or package in sys.stdlib_module_names else name + _build(package)
    )


@functools.cache
def _build(package: str) -> str:
    """The hashes of an installed package's Python files. A reinstall may keep the version."""
    owners = importlib.metadata.packages_distributions().get(package, [])
    records = (importlib.metadata.distribution(name).read_text("RECORD") or "" for name in owners)
    return "".join(sorted({line for text in records for line in text.split() if ".py,sha" in line}))


@functools.cache
def is_installed(file: str) -> bool:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    path = Path(os.path.realpath(file))
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(
        path.is_relative_to(os.path.realpath(folder)) for folder in folders
    )


def _is_local(name: str) -> bool:
    package = name.partition(".")[0]
    if package == "pcbias" or package in sys.stdlib_module_names:
        return False
    spec = importlib.util.find_spec(package) if package else None
    places = [spec.origin] if spec and spec.origin else spec and spec.submodule_search_locations
    return not package or bool(places and not is_installed(next(iter(places))))
