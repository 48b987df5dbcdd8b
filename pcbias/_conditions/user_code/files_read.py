"""Which files are part of a function's identity.

Python reports each `open`, but not those of a reader written in C or Rust. So a file counts if

- the user's code opens it,
- the user's code passes its path, or its folder, to a library that reads it,
- the source gives its path to a reader, on any branch (`paths_in_source`), or
- a library loads it unasked and it holds a model. A library's other files, such as its fonts,
  differ from one call to the next.

A file that the function writes is an output and doesn't count, unless it is a cache: a file that
is written only when it is missing.
"""

import functools
import glob
import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from types import CodeType, FrameType
from typing import Any, NamedTuple

from pcbias._base.errors import InputError
from pcbias._conditions.user_code.paths_in_source import (
    PATH_PARAMETER,
    READER,
    PathsInSource,
    calls_of,
)
from pcbias._conditions.user_code.source import is_installed

LONGEST_PATH = 4096
_MODEL = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".onnx", ".h5", ".npz", "/config.json")
_SYSTEM = ("/proc/", "/sys/", "/dev/")
_Stamp = tuple[int, ...] | None  # It changes when the file is written. None if there is no file.


class File(NamedTuple):
    name: str  # The path without its folders, so that moving the project keeps the id.
    digest: str
    downloaded: bool  # Whether it is in a library's cache, which each machine fills for itself.


class FilesRead:
    def __init__(self) -> None:
        self._source = PathsInSource()
        self._inputs: dict[str, str] = {}  # Each one's `File.name`, by its path.
        self._outputs: set[str] = set()
        self._downloaded: set[str] = set()
        self._folders: set[str] = set()  # Those that the user's code passed to a library.
        # Of the trial call in progress:
        self._passed: set[str] = set()  # Any text that the user's code passed to a library.
        self._opened_to_write: set[str] = set()
        self._stamps: dict[str, _Stamp] = {}  # Of each path, when the call first met it.

    def watch(self, call: Callable[[], None]) -> None:
        """A file that one call writes may be a cache. It is an output if a second writes it too."""
        inputs = dict(self._inputs)
        if self._written_by(call):
            self._inputs = inputs
            self._outputs |= self._written_by(call)

    def found(self) -> dict[str, File]:
        """By the path that the code gave."""
        read = (p for p in self._source.read if not any(fnmatchcase(o, p) for o in self._outputs))
        outputs = {os.path.realpath(path) for path in (*self._outputs, *self._source.outputs())}
        return {
            path: File(name, _digest(path), path in self._downloaded or _is_in_cache(path))
            for path, name in (self._inputs | _matches(read)).items()
            if (real := os.path.realpath(path)) not in outputs and not real.startswith(_SYSTEM)
            if os.path.isfile(path) and os.access(path, os.R_OK)
        }

    def add(self, path: str, name: str = "") -> None:
        self._stamp([path])
        self._inputs.setdefault(path, name or os.path.basename(path))

    def note_open(self, path: str, flags: int, by_user: bool) -> None:
        inside = [f for f in self._folders if Path(os.path.abspath(path)).is_relative_to(f)]
        # A library may add a suffix, as `loadmat` does.
        asked = by_user or {path, os.path.splitext(path)[0]} & self._passed
        if flags & (os.O_WRONLY | os.O_CREAT):
            if asked:
                self._opened_to_write.add(path)
        elif asked:
            self.add(path)
        elif inside and not is_installed(path):
            self.add(path, os.path.relpath(path, min(inside)))
        else:
            self._add_if_model(path)

    def note_library_call(self, frame: FrameType, by_user: bool) -> None:
        """An argument may be any text, such as a column's name, until a reader is given it."""
        for path in _paths_given(frame) if by_user else ():
            self._passed.add(path)
            self._stamp([path])
            # A lone dot or slash is more likely a separator than a folder.
            if os.path.isdir(path) and re.search(r"\w", path) and not _is_standard(frame):
                self._folders.add(os.path.abspath(path))
        # The standard library handles many paths that it doesn't read, and reports those it opens.
        if _is_reader(frame.f_code) and not _is_standard(frame):
            for path in _paths_given(frame):
                if path in self._passed:
                    self.add(path)
                elif "load" in frame.f_code.co_name:
                    self._add_if_model(path)

    def note_source(self, code: CodeType, scope: dict[str, Any], line: int | None = None) -> None:
        """Take the paths that a function's source names, or those on one line of it."""
        self._stamp(_matches(self._source.add(code, scope, line)))

    def tracer_for(self, code: CodeType) -> Any:
        """A trace function for the user's own code, whose local variables may complete a path."""
        return self._in_users_code if calls_of(code).touch_files else None

    def _in_users_code(self, frame: FrameType, event: str, argument: Any) -> Any:
        lines = (call.lineno for call in calls_of(frame.f_code).reading)
        if event == "return" or frame.f_lineno in lines:
            line = frame.f_lineno if event == "line" else None
            self.note_source(frame.f_code, frame.f_globals | dict(frame.f_locals), line)
        return self._in_users_code

    def _written_by(self, call: Callable[[], None]) -> set[str]:
        self._passed, self._opened_to_write, self._stamps = set(), set(), {}
        self._stamp(_matches(self._source.read))
        call()
        paths = {*self._stamps, *_matches(self._source.read)}
        return self._opened_to_write | {p for p in paths if self._stamps.get(p) != _stamp_of(p)}

    def _stamp(self, paths: Iterable[str]) -> None:
        self._stamps |= {path: _stamp_of(path) for path in paths if path not in self._stamps}

    def _add_if_model(self, path: str) -> None:
        if path.endswith(_MODEL) and path not in self._inputs and not is_installed(path):
            self._downloaded.add(path)
            self.add(path)


def require_unchanged(files: Mapping[str, File], reader: str) -> None:
    """Refuse to run on any files but those that the id was made from."""
    for path, file in files.items():
        stamp = _stamp_of(path)
        if _cached_digest(path, stamp) != file.digest if stamp else not file.downloaded:
            raise InputError(
                f"{reader} reads {path}, which has changed since the run began, or isn't the "
                "same on this worker. Run the sweep again. To send it to workers with the "
                f"code, read it at the top of your file. If {reader} writes it, give {reader} a "
                "version=."
            )


def _stamp_of(path: str) -> _Stamp:
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _cached_digest(path: str, stamp: _Stamp) -> str:
    return _digest(path)


def _is_in_cache(path: str) -> bool:
    return ".cache" in Path(path).parts


def _matches(patterns: Iterable[str]) -> dict[str, str]:
    """The files that match, and all those in the folders that match, each with its `File.name`."""
    found: dict[str, str] = {}
    for path in (path for each in patterns for path in glob.glob(each, include_hidden=True)):
        if os.path.isdir(path):
            names = glob.glob("**", root_dir=path, recursive=True)
            found |= {os.path.join(path, name): name for name in names if "__pycache__" not in name}
        else:
            found[path] = os.path.basename(path)
    return found


@functools.lru_cache(maxsize=4096)
def _is_reader(code: CodeType) -> bool:
    """Judged by the name of a library's function or class, or of one of its parameters."""
    parameters = " ".join(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    name = code.co_qualname.removesuffix(".__init__")
    return bool(READER.search(name) or PATH_PARAMETER.search(parameters))


def _is_standard(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in sys.stdlib_module_names


def _paths_given(frame: FrameType) -> Iterator[str]:
    """A call's arguments that could be paths, including those inside lists and dicts."""

    def paths(value: Any, depth: int) -> Iterator[str]:
        if isinstance(value, str | PurePath):
            if len(path := str(value)) < LONGEST_PATH and "\0" not in path:
                yield path
        elif depth and type(value) in (list, tuple, dict):
            for item in value.values() if isinstance(value, dict) else value:
                yield from paths(item, depth - 1)

    for name, value in frame.f_locals.items():
        if (name, frame.f_code.co_name) != ("self", "__init__"):  # A `Path` that is half made.
            yield from paths(value, 2)
