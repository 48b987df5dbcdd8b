"""Traces trial calls of a user's function, to find what it reads from outside its code.

`sys.settrace` shows each Python call, and an audit hook shows each file that Python opens. The
observer passes these events to `FilesRead` and `VariablesRead`. It notes two things itself, which
the fingerprint can't reach: modules imported by a computed name, and code found in a registry.
"""

import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Callable
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from pcbias._base.errors import InputError
from pcbias._conditions.user_code.code import Reads
from pcbias._conditions.user_code.files_read import LONGEST_PATH, FilesRead
from pcbias._conditions.user_code.fingerprint import Fingerprint, closure_of
from pcbias._conditions.user_code.paths_in_source import READER
from pcbias._conditions.user_code.source import is_installed, is_own, is_own_frame, nested
from pcbias._conditions.user_code.variables_read import VariablesRead, accesses_environment

_OTHER_SIGNS = re.compile(r"environ|getenv|pretrained|weights|_model|run_path")
_active: list["Observer"] = []


def may_read(found: Fingerprint) -> bool:
    """Whether the code names a reader or a file. If not, a slow trial call can be skipped."""
    words = (word for word in found.words if len(word) < LONGEST_PATH)
    return any(READER.search(w) or _OTHER_SIGNS.search(w) or os.path.isfile(w) for w in words)


class Observer:
    """Give `watch` each trial call of one function, and then ask for `reads`."""

    def __init__(self, found: Fingerprint) -> None:
        self._files, self._variables = FilesRead(), VariablesRead(found.words)
        # `__import__` leaves no trace of a module that is loaded already, so any word may be one.
        self._modules = set(found.words) if "__import__" in found.words else set()
        self._registered: list[tuple[FunctionType, type]] = []  # Each with the class of its `self`.
        self._seen: set[CodeType] = set()
        self._import_depth = 0  # What a module reads as it is imported ends up in its globals.
        for function in found.functions:  # The trial calls may never reach it.
            self._files.note_source(function.__code__, function.__globals__ | closure_of(function))

    def watch(self, call: Callable[[], object]) -> None:
        """This makes the call twice if it writes a file."""
        self._files.watch(functools.partial(self._trace, call))

    def reads(self) -> Reads:
        modules = frozenset(name for name in self._modules - {"__main__"} if name in sys.modules)
        functions = tuple(_hashed(*each) for each in self._registered)
        return Reads(self._files.found(), self._variables.found(), modules, functions)

    def on_open(self, frame: FrameType, path: str, flags: int) -> None:
        # `tokenize` reads source files for a warning or a traceback.
        by_python = frame.f_globals.get("__name__") == "tokenize" or path.endswith(".pyc")
        if not (self._import_depth or by_python):
            self._files.note_open(path, flags, by_user=is_own_frame(frame))

    def _trace(self, call: Callable[[], object]) -> None:
        _add_audit_hook()
        self._variables.reset()
        before = sys.gettrace(), threading.gettrace()
        _active.append(self)
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)
        try:
            with contextlib.suppress(Exception):  # The checks before training will report it.
                call()
        finally:
            sys.settrace(before[0])
            threading.settrace(before[1])
            _active.remove(self)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        """Python sends the frame's further events to the function that this returns."""
        name, caller = frame.f_code.co_name, frame.f_back
        if self not in _active:  # In a thread that has outlived the trial call.
            return None
        if name == "_find_and_load":
            self._import_depth += 1
            return self._in_import
        if self._import_depth or caller is None:
            return None
        if is_own_frame(frame):
            self._note_code(frame)
            return self._files.tracer_for(frame.f_code)
        if name == "import_module":
            return self._in_import_module
        if accesses_environment(frame):
            self._variables.note_access(frame)
        else:
            self._files.note_library_call(frame, by_user=is_own_frame(caller))
        return None

    def _in_import(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return":
            self._import_depth -= 1
        return self._in_import

    def _in_import_module(self, frame: FrameType, event: str, result: Any) -> Any:
        if event == "return" and isinstance(result, ModuleType):
            by_user = frame.f_back is not None and is_own_frame(frame.f_back)
            if by_user or is_own(result.__name__):
                self._modules.add(result.__name__)
        return self._in_import_module

    def _note_code(self, frame: FrameType) -> None:
        """Note user's code that the fingerprint didn't reach.

        What it reached runs as an unpickled copy, and a copy's globals have no `__spec__`.
        """
        scope, code = frame.f_globals, frame.f_code
        if "__spec__" not in scope or code in self._seen:
            return
        self._seen.update(nested(code))
        if scope["__spec__"] and scope["__name__"] not in sys.modules:  # Loaded from a path.
            if not is_installed(code.co_filename):
                self._files.add(code.co_filename)
        elif not code.co_qualname.startswith("__create_fn__"):  # A dataclass's generated method.
            cells = tuple(CellType(frame.f_locals.get(name)) for name in code.co_freevars)
            function = FunctionType(code, scope, closure=cells)
            self._registered.append((function, type(frame.f_locals.get("self"))))


def _hashed(function: FunctionType, owner: type) -> str:
    """Registered code isn't pickled, so it may use what can't be hashed, such as an open log."""
    try:
        return Fingerprint("", (function, owner)).digest
    except InputError:
        return Fingerprint("", function.__code__).digest


@functools.cache
def _add_audit_hook() -> None:
    """An audit hook can't be removed, so there is one for the life of the process."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _active and event == "open" and not isinstance(arguments[0], int):
            _active[-1].on_open(sys._getframe(1), os.fsdecode(arguments[0]), arguments[2])

    sys.addaudithook(hook)
