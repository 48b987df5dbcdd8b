"""A user's function as a value: named by what it does, and able to travel to workers."""

import functools
import io
import marshal
import pickle
import pkgutil
import re
import sys
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

from pcbias._base.errors import InputError, first_line
from pcbias._conditions.user_code.reads import Reads
from pcbias._conditions.user_code.variables_read import set_variables

if TYPE_CHECKING:
    from pcbias._conditions.user_code.fingerprint import Fingerprint

_OF_THE_IMPORT = ("__builtins__", "__loader__", "__spec__")


class UserCode(str):
    """A function's label, such as `low_pass@3f9a01bc22d7`, or `low_pass@v2` if it is pinned.

    One that was read back from a store has its label alone.
    """

    pickled: bytes | None = None
    digest = ""  # Of the code, even if the label has a version in its place.
    reads = Reads()

    def load(self) -> Callable[..., Any]:
        """The pickle was made in this run, from the user's own file. None comes from a store."""
        assert self.pickled is not None
        self.reads.check_files(short_name(self))
        set_variables(self.reads.variables)  # To the values that the id was made from.
        function, modules = pickle.loads(self.pickled)
        for module in modules:  # For the function to import, where the originals are absent.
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
    """Captures each function of a run once, and sees that no two of them share a label."""

    def __init__(self) -> None:
        self._by_function: dict[tuple[int, str | None], tuple[UserCode, object]] = {}
        self._by_label: dict[str, UserCode] = {}
        self._unpinned: dict[str, Fingerprint] = {}
        self._reads: dict[str, Reads] = {}  # By the label that the code has without them.
        self._revised: dict[str, UserCode] = {}

    def __call__(self, function: Callable[..., Any], version: str | None) -> UserCode:
        key = id(function), version  # A callable object needn't be hashable.
        if key not in self._by_function:
            code, found = _captured(function, version, Reads())
            self._by_function[key] = code, function
            if version is None:
                self._unpinned[code] = found
        code = self._by_function[key][0]
        if self._by_label.setdefault(code, code).digest != code.digest:
            raise InputError(
                f"Two different functions are both pinned as {code}. "
                "Give one of them another name or version."
            )
        if code in self._reads and code not in self._revised:
            self._revised[code] = _captured(function, None, self._reads[code])[0]
        return self._revised.get(code, code)

    def fingerprint(self, label: str) -> "Fingerprint | None":
        """None if the part is built in or pinned, so that what it reads doesn't matter."""
        return self._unpinned.get(label)

    def add_reads(self, label: str, reads: Reads) -> None:
        """From now on, the function is captured with them."""
        self._reads[label] = reads


def _captured(
    function: Callable[..., Any], version: str | None, reads: Reads
) -> tuple[UserCode, "Fingerprint"]:
    import cloudpickle

    from pcbias._conditions.user_code.fingerprint import (
        Fingerprint,  # Slow to import, and seldom needed.
    )

    name = name_of(function)
    found = Fingerprint(name, (function, reads.content()) if reads else function)
    code = UserCode(f"{name}@{found.digest if version is None else f'v{version}'}")
    code.digest, code.reads = found.digest, reads.for_workers()
    imported = [m for m in found.modules if m.__name__ in {*found.imported, *reads.modules}]
    for module in found.modules:  # Workers don't have the user's files.
        cloudpickle.register_pickle_by_value(module)
    try:
        code.pickled = _dumps((function, imported), found.modules)
    except Exception as error:
        raise InputError(f"{name} can't be sent to a worker: {first_line(error)}.") from error
    finally:
        for module in found.modules:
            cloudpickle.unregister_pickle_by_value(module)
    return code, found


def _dumps(root: object, modules: set[ModuleType]) -> bytes:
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
                # cloudpickle's own way never ends on modules that import each other.
                state = {k: v for k, v in vars(value).items() if k not in _OF_THE_IMPORT}
                return ModuleType, (value.__name__,), state
            reduced = super().reducer_override(value)
            if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
                # Under its own id, a class that is loaded in this process overwrites the original,
                # whose methods then stop seeing the user's globals.
                make, (*definition, tracking_id, extra), *state = reduced
                return make, (*definition, f"{tracking_id}-copy", extra), *state
            return reduced

    Pickler(buffer := io.BytesIO()).dump(root)
    return buffer.getvalue()
