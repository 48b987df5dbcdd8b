"""A user's function as a value: a label that identifies it, and a pickle that takes it to workers.

A plan captures each function, traces trial calls of it (`observer`), and captures it again with
what those calls read. So the label's hash covers both the code and its files.
"""

import contextlib
import functools
import io
import marshal
import pickle
import pkgutil
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

from pcbias._base.errors import InputError, first_line
from pcbias._conditions.user_code.files_read import File, require_unchanged
from pcbias._conditions.user_code.variables_read import Variables, set_variables

if TYPE_CHECKING:
    from pcbias._conditions.user_code.fingerprint import Fingerprint

_SET_BY_IMPORT = ("__builtins__", "__loader__", "__spec__")


@dataclass(frozen=True)
class Reads:
    """What a function takes from outside its code."""

    files: Mapping[str, File] = field(default_factory=dict)  # By the path that the code gave.
    variables: Variables = field(default_factory=dict)  # Of the environment.
    modules: frozenset[str] = frozenset()  # Those that it imports by a computed name.
    functions: tuple[str, ...] = ()  # Hashes of the user's code that it finds in a registry.

    def __bool__(self) -> bool:
        return bool(self.files or self.variables or self.modules or self.functions)

    def content(self) -> list[object]:
        """What to hash. It is the same for a copy of the files in another folder."""
        files = sorted(self.files.items(), key=lambda item: (item[1].name, item[0]))
        return [
            [(file.name, file.digest) for _, file in files],
            sorted(item for item in self.variables.items() if item[1] is not None),
            [(name, sys.modules[name]) for name in sorted(self.modules)],
            self.functions,
        ]


class UserCode(str):
    """A function's label, such as `low_pass@3f9a01bc22d7`, or `low_pass@v2` if it is pinned.

    One that was read back from a store has its label alone.
    """

    pickled: bytes | None = None
    digest = ""  # Of the code, even if the label has a version in its place.
    reads = Reads()

    def load(self) -> Callable[..., Any]:
        """A fresh copy of the function. The pickle is from this run, and never from a store."""
        assert self.pickled is not None
        require_unchanged(self.reads.files, short_name(self))
        set_variables(self.reads.variables)  # To the values that the id was made from.
        function, modules = pickle.loads(self.pickled)
        for module in modules:  # So that the function can import them on a worker.
            if getattr(sys.modules.get(module.__name__), "__spec__", None) is None:
                sys.modules[module.__name__] = module
        return function


def short_name(label: str) -> str:
    """A label without its hash or version. A built-in part's name stays as it is."""
    return label.partition("@")[0]


def name_of(function: object) -> str:
    inner = function.func if isinstance(function, functools.partial) else function
    return re.sub(r"\W", "", getattr(inner, "__name__", type(inner).__name__))


def checked_version(version: object) -> str | None:
    if version is None:
        return None
    if not isinstance(version, str | int) or not re.fullmatch(r"[\w.-]{1,32}", str(version), re.A):
        raise InputError(
            f"version must be a whole number, or up to 32 letters, digits and _.- characters, "
            f"not {version!r}."
        )
    return str(version)


def capture(function: Callable[..., Any], version: str | None = None) -> UserCode:
    """Call this when the user's file has run to its end, so that all its globals exist."""
    return Captures()(function, version)


class Captures:
    """Captures each function of a run once, and checks that no two of them share a label."""

    def __init__(self) -> None:
        self._by_function: dict[tuple[int, str | None], tuple[UserCode, object]] = {}
        self._by_label: dict[str, UserCode] = {}
        # These are by the label that the code has before its reads are known.
        self._unpinned: dict[str, Fingerprint] = {}
        self._reads: dict[str, Reads] = {}
        self._with_reads: dict[str, UserCode] = {}

    def __call__(self, function: Callable[..., Any], version: str | None) -> UserCode:
        key = id(function), version  # A callable object needn't be hashable.
        if key not in self._by_function:
            code, found = _captured(function, version, Reads())
            self._by_function[key] = code, function  # Held, so that its id isn't reused.
            if version is None:
                self._unpinned[code] = found
        code = self._by_function[key][0]
        if self._by_label.setdefault(code, code).digest != code.digest:
            raise InputError(
                f"Two different functions are both pinned as {code}. "
                "Give one of them another name or version."
            )
        if code in self._reads and code not in self._with_reads:
            self._with_reads[code] = _captured(function, None, self._reads[code])[0]
        return self._with_reads.get(code, code)

    def functions(self) -> list[object]:
        return [function for _, function in self._by_function.values()]

    def fingerprint(self, label: str) -> "Fingerprint | None":
        """None if the part is built in or pinned, so that what it reads doesn't matter."""
        return self._unpinned.get(label)

    def add_reads(self, label: str, reads: Reads) -> None:
        """From now on, the function's label covers these reads too."""
        self._reads[label] = reads


def _captured(
    function: Callable[..., Any], version: str | None, reads: Reads
) -> tuple[UserCode, "Fingerprint"]:
    # Slow to import, and only users' parts need it.
    from pcbias._conditions.user_code.fingerprint import Fingerprint

    name = name_of(function)
    found = Fingerprint(name, (function, reads.content()) if reads else function)
    code = UserCode(f"{name}@{found.digest if version is None else f'v{version}'}")
    code.digest, code.reads = found.digest, Reads(reads.files, reads.variables)
    imported = [m for m in found.modules if m.__name__ in {*found.imported, *reads.modules}]
    try:
        code.pickled = _pickle((function, imported), found.modules)
    except Exception as error:
        raise InputError(f"{name} can't be sent to a worker: {first_line(error)}.") from error
    return code, found


def _pickle(root: object, modules: set[ModuleType]) -> bytes:
    """The user's `modules` go by value, since workers don't have their files."""
    import cloudpickle

    from pcbias._conditions.user_code.fingerprint import is_cached, process_global

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if found := process_global(value):  # A copy would miss a new seed or variable.
                return pkgutil.resolve_name, (":".join(found),)
            if is_cached(value):  # It would be pickled as a name in a file that workers lack.
                return functools.cache, (value.__wrapped__,)
            if isinstance(value, CodeType):  # cloudpickle drops the file, which errors must name.
                return marshal.loads, (marshal.dumps(value),)
            if isinstance(value, ModuleType) and value in modules:
                # cloudpickle recurses without end on modules that import each other.
                state = {k: v for k, v in vars(value).items() if k not in _SET_BY_IMPORT}
                return ModuleType, (value.__name__,), state
            reduced = super().reducer_override(value)
            if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
                # Give the copy another id. Otherwise loading it in this process would overwrite
                # the original class, whose methods would stop seeing the user's globals.
                make, (*definition, tracking_id, extra), *state = reduced
                return make, (*definition, f"{tracking_id}-copy", extra), *state
            return reduced

    with contextlib.ExitStack() as stack:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        Pickler(buffer := io.BytesIO()).dump(root)
    return buffer.getvalue()
