"""Finds what a user's function reads, by watching calls of it.

Python's audit events tell of `open`, but not of a reader in C or Rust. So a file also counts if
the user's code hands its path to a library's reader, or names it in a call of one, even on a branch
that isn't taken. What a library opens for itself, such as its fonts, differs from one call to the
next, so of that only a model's files count. A file that the function writes is its output, unless
it is a cache: one that is written only when it is missing.
"""

import contextlib
import functools
import glob
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from pcbias._base.errors import InputError
from pcbias._conditions.user_code.fingerprint import Fingerprint, closure_of, is_installed, is_own
from pcbias._conditions.user_code.path_patterns import (
    PATH_PARAMETER,
    READER,
    called,
    calls_of,
    read_by,
    written_by,
)
from pcbias._conditions.user_code.reads import File, Reads, digest_of, state_of
from pcbias._conditions.user_code.source import nested
from pcbias._conditions.user_code.variables import describes_machine, mentioned, set_variables

_WEIGHTS = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".onnx", ".h5", ".npz", "/config.json")
_OTHER_SIGNS = re.compile(r"environ|getenv|pretrained|weights|_model|run_path")
_SYSTEM = ("/proc/", "/sys/", "/dev/")
_OF_ENVIRON = ("__getitem__", "__setitem__", "__iter__", "setdefault")  # `get` and `pop` use these.
_LONGEST_PATH = 4096
_watching: list["Observer"] = []


def may_read(found: Fingerprint) -> bool:
    """Whether the code has a reader's name in it, or a file's. If not, a slow call can be saved."""
    words = (word for word in found.words if len(word) < _LONGEST_PATH)
    return any(READER.search(w) or _OTHER_SIGNS.search(w) or os.path.isfile(w) for w in words)


class Observer:
    def __init__(self, found: Fingerprint) -> None:
        self._files: dict[str, str] = {}  # Each one's name, by its path.
        self._states: dict[str, object] = {}  # Of each path, when this call first met it.
        self._written: set[str] = set()  # By this call.
        self._outputs: set[str] = set()
        self._patterns: set[str] = set()  # Of what the source reads.
        self._writes: dict[CodeType, set[str]] = {}  # Patterns of what each function writes.
        self._handed: set[str] = set()  # What the user's code gave to libraries, in this call.
        self._folders: set[str] = set()  # Those handed to a library.
        self._found_by_libraries: set[str] = set()
        self._variables: dict[str, str | None] = {}  # As the code first read them.
        self._mentioned = mentioned(found.words)
        self._listings: set[tuple[CodeType, int]] = set()  # Where it goes through all variables.
        self._modules: set[str] = set()
        self._functions: list[tuple[FunctionType, type]] = []
        self._codes: set[CodeType] = set()  # Theirs.
        # `__import__` leaves no trace of a module that has been imported before.
        self._module_names = found.words if "__import__" in found.words else set()
        self._is_own = functools.cache(is_own)
        self._touches_files = functools.cache(lambda code: calls_of(code).touch_files())
        self._importing = 0
        for function in found.functions:  # The calls may never reach it.
            scope = function.__globals__ | closure_of(function)
            self._expect(function.__code__, scope)

    def watch(self, call: Callable[[], object]) -> None:
        """A file that the first call writes may be a cache, which only the second call reads."""
        files = dict(self._files)
        if self._written_by(call):
            self._files = files
            self._outputs |= self._written_by(call)

    def reads(self) -> Reads:
        for pattern in self._patterns:
            if not any(fnmatchcase(output, pattern) for output in self._outputs):
                self._files |= _matches(pattern)
        outputs = {os.path.realpath(path) for path in (*self._outputs, *self._outputs_in_source())}
        files = {
            path: File(name, digest_of(path), fetched)
            for path, name in self._files.items()
            if (real := os.path.realpath(path)) not in outputs and not real.startswith(_SYSTEM)
            if os.path.isfile(path) and os.access(path, os.R_OK)
            for fetched in [path in self._found_by_libraries or ".cache" in Path(path).parts]
        }
        names = self._modules | self._module_names
        modules = frozenset(n for n in names - {"__main__"} if n in sys.modules)
        variables = self._mentioned | self._variables
        variables = {name: v for name, v in variables.items() if not describes_machine(name)}
        return Reads(files, variables, modules, tuple(map(_hashed, self._functions)))

    def _outputs_in_source(self) -> Iterator[str]:
        """A pattern with a `*` could match inputs too, so it counts only if it is read as well."""
        calls = [calls_of(code) for code in self._writes]
        fillers = {called(call) for each in calls for call in each.filling}
        fillers -= {called(call) for each in calls for call in each.others}
        for code, patterns in self._writes.items():
            for pattern in () if code.co_name in fillers else patterns:
                read = (
                    fnmatchcase(pattern, p) or p == os.path.dirname(pattern) for p in self._patterns
                )
                if "*" not in pattern or any(read):
                    yield from glob.glob(pattern, include_hidden=True)

    def _written_by(self, call: Callable[[], object]) -> set[str]:
        _listen()
        set_variables(self._variables)  # An earlier call may have removed one.
        self._written, self._handed = set(), set()
        self._states = {path: state_of(path) for each in self._patterns for path in _matches(each)}
        before = sys.gettrace(), threading.gettrace()
        _watching.append(self)
        threading.settrace(self._called)
        sys.settrace(self._called)
        try:
            with contextlib.suppress(Exception):  # The checks before training will report it.
                call()
        finally:
            sys.settrace(before[0])
            threading.settrace(before[1])
            _watching.remove(self)
        paths = {*self._states, *(path for each in self._patterns for path in _matches(each))}
        return self._written | {path for path in paths if self._states.get(path) != state_of(path)}

    def _called(self, frame: FrameType, event: str, argument: Any) -> Any:
        """The trace function. What it returns gets the frame's further events."""
        name, caller = frame.f_code.co_name, frame.f_back
        if self not in _watching:  # In a thread that has outlived the call.
            return None
        if name == "_find_and_load":  # What a module reads as it is imported is in its globals.
            self._importing += 1
            return self._in_import
        if self._importing or caller is None:
            return None
        if self._is_users(frame):
            self._note_code(frame)
            return self._in_users_code if self._touches_files(frame.f_code) else None
        if name == "import_module":
            return self._in_import_module
        if name in _OF_ENVIRON and frame.f_locals.get("self") is os.environ:
            self._note_variable(frame)
            return None
        if self._is_users(caller):
            self._note_arguments(frame)
        # The standard library handles paths that it doesn't read, and tells when it does.
        if _takes_files(frame.f_code) and not _is_standard(frame):
            for path in _arguments(frame):
                if path in self._handed:
                    self._note_file(path)
                elif "load" in name:
                    self._note_weights(path)
        return None

    def _in_import(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._importing -= event == "return"
        return self._in_import

    def _in_import_module(self, frame: FrameType, event: str, result: Any) -> Any:
        if event == "return" and isinstance(result, ModuleType):
            asked = frame.f_back is not None and self._is_users(frame.f_back)
            if asked or self._is_own(result.__name__):
                self._modules.add(result.__name__)
        return self._in_import_module

    def _in_users_code(self, frame: FrameType, event: str, argument: Any) -> Any:
        lines = (call.lineno for call in calls_of(frame.f_code).reading)
        if event == "return" or frame.f_lineno in lines:
            line = frame.f_lineno if event == "line" else None
            self._expect(frame.f_code, frame.f_globals | dict(frame.f_locals), line)
        return self._in_users_code

    def opened(self, frame: FrameType, path: str, flags: int) -> None:
        module = frame.f_globals.get("__name__", "")
        # `tokenize` reads the source for a warning or a traceback.
        if self._importing or module == "tokenize" or path.endswith(".pyc"):
            return
        inside = [f for f in self._folders if Path(os.path.abspath(path)).is_relative_to(f)]
        # A library may add a suffix, as `loadmat` does.
        asked = self._is_users(frame) or {path, os.path.splitext(path)[0]} & self._handed
        if flags & (os.O_WRONLY | os.O_CREAT):
            if asked:
                self._written.add(path)
        elif asked:
            self._note_file(path)
        elif inside and not is_installed(path):
            self._note_file(path, os.path.relpath(path, min(inside)))
        else:
            self._note_weights(path)

    def _is_users(self, frame: FrameType) -> bool:
        return "__name__" in frame.f_globals and self._is_own(frame.f_globals["__name__"])

    def _note_code(self, frame: FrameType) -> None:
        """Code that the function names runs as a copy. An original was found some other way."""
        scope, code = frame.f_globals, frame.f_code
        if "__spec__" not in scope or code in self._codes:
            return
        self._codes.update(nested(code))
        if scope["__spec__"] and scope["__name__"] not in sys.modules:  # Loaded from its path.
            if not is_installed(code.co_filename):
                self._note_file(code.co_filename)
        elif not code.co_qualname.startswith("__create_fn__"):  # Its dataclass stands for it.
            cells = tuple(CellType(frame.f_locals.get(name)) for name in code.co_freevars)
            function = FunctionType(code, scope, closure=cells)
            self._functions.append((function, type(frame.f_locals.get("self"))))

    def _note_variable(self, frame: FrameType) -> None:
        """`frame` is of a method of `os.environ`."""
        method, key, caller = frame.f_code.co_name, frame.f_locals.get("key"), frame.f_back
        while caller and caller.f_globals.get("__name__") in ("os", "collections.abc"):
            caller = caller.f_back
        if not caller or not self._is_users(caller):
            return
        place = caller.f_code, caller.f_lasti
        if method == "__iter__":  # Of a copy or a loop, only those that the code mentions count.
            self._listings.add(place)
        elif not isinstance(key, str) or place in self._listings or describes_machine(key):
            return
        elif method == "__setitem__":
            self._mentioned.pop(key, None)
        else:  # `setdefault` leaves its default set, and the next run must have the same id.
            self._variables.setdefault(key, os.environ.get(key, frame.f_locals.get("value")))

    def _note_arguments(self, frame: FrameType) -> None:
        """They may be any text, such as a column's name, so none counts until it is read."""
        for path in _arguments(frame):
            self._handed.add(path)
            self._states.setdefault(path, state_of(path))
            # Alone, a dot or a slash is a separator.
            if os.path.isdir(path) and re.search(r"\w", path) and not _is_standard(frame):
                self._folders.add(os.path.abspath(path))

    def _note_weights(self, path: str) -> None:
        if path.endswith(_WEIGHTS) and path not in self._files and not is_installed(path):
            self._found_by_libraries.add(path)
            self._note_file(path)

    def _note_file(self, path: str, name: str = "") -> None:
        self._states.setdefault(path, state_of(path))
        self._files.setdefault(path, name or os.path.basename(path))

    def _expect(self, code: CodeType, scope: dict[str, Any], line: int | None = None) -> None:
        calls = calls_of(code)
        reading = (call for call in calls.reading if line in (None, call.lineno))
        for pattern in {p for call in reading for p in read_by(call, code, scope)} - self._patterns:
            self._patterns.add(pattern)
            self._states = {path: state_of(path) for path in _matches(pattern)} | self._states
        if line is None:
            writes = (p for call in calls.others for p in written_by(call, code, scope))
            self._writes.setdefault(code, set()).update(writes)


@functools.lru_cache(maxsize=4096)
def _takes_files(code: CodeType) -> bool:
    """By the name of a library's function or class, or of one of its parameters."""
    parameters = " ".join(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    name = code.co_qualname.removesuffix(".__init__")
    return bool(READER.search(name) or PATH_PARAMETER.search(parameters))


def _is_standard(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names


def _hashed(found: tuple[FunctionType, type]) -> str:
    """It isn't sent to workers, so it may use what can't be hashed, such as an open log."""
    try:
        return Fingerprint("", found).digest
    except InputError:
        return Fingerprint("", found[0].__code__).digest


def _arguments(frame: FrameType) -> Iterator[str]:
    """Those of a call that could be paths, and the items of those that are lists or keywords."""

    def paths(value: Any, depth: int) -> Iterator[str]:
        if isinstance(value, str | PurePath):
            if len(path := str(value)) < _LONGEST_PATH and "\0" not in path:
                yield path
        elif depth and type(value) in (list, tuple, dict):
            for item in value.values() if isinstance(value, dict) else value:
                yield from paths(item, depth - 1)

    for name, value in frame.f_locals.items():
        if (name, frame.f_code.co_name) != ("self", "__init__"):  # A path that is being made.
            yield from paths(value, 2)


def _matches(pattern: str) -> Mapping[str, str]:
    """The files that match, and all those of the folders that do, with their names."""
    found: dict[str, str] = {}
    for path in glob.glob(pattern, include_hidden=True):
        if os.path.isdir(path):
            names = glob.glob("**", root_dir=path, recursive=True)
            found |= {os.path.join(path, name): name for name in names if "__pycache__" not in name}
        else:
            found[path] = os.path.basename(path)
    return found


@functools.cache
def _listen() -> None:
    """An audit hook can't be removed, so there is one for the life of the process."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _watching and event == "open" and not isinstance(arguments[0], int):
            _watching[-1].opened(sys._getframe(1), os.fsdecode(arguments[0]), arguments[2])

    sys.addaudithook(hook)
