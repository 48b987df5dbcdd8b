"""The paths that a function's source gives to readers and writers, as patterns for `glob`.

Trial calls don't take every branch, and they run as one member at one epoch. The source shows the
rest. Any part of a path that is unknown, or differs between members or epochs, becomes a `*`, so
`torch.load(f"teacher_{snapshot.member}.pt")` reads `teacher_*.pt`.

Readers and writers are recognised by their names, such as `load`, `read_csv` and `save`.
"""

import ast
import contextlib
import functools
import glob
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from pcbias._conditions.user_code.source import is_own, syntax_of

READER = re.compile(
    r"load|(?<!th)(?<!sp)(?<!al)read|open|from_?(file|txt|pretrained)|m(em|emory_)?map"
    r"|connect|File$|[Dd]ataset$|glob$|listdir|iterdir|scandir|import"
)
PATH_PARAMETER = re.compile(r"file|path|source|fname")
_NOT_GIVEN_THE_FILE = re.compile(r"download|upload|import|glob$|dir$")  # Among the readers.
_WRITER = re.compile(
    r"save(?!d)|write.|.write|dump|tofile|to_(csv|json|parquet|pickle|feather|hdf)"
)
_WRITING_METHODS_OF_PATH = ("write_text", "write_bytes", "touch")
_MOVER = re.compile(r"(os|shutil)\.(replace|rename|move|copy\w*)")
_WRITING_MODE = re.compile(r"[wax][bt+]*")
_WRITING_SQL = re.compile(r"\s*(insert|replace|update|delete)\s", re.IGNORECASE)
_EXISTS = ("exists", "isfile", "is_file", "isdir", "is_dir")
# What a library adds to a name that has no suffix.
_SUFFIXES = {"loadmat": ".mat", "savemat": ".mat", "save": ".npy", "savez": ".npz"}
_JOINERS = ("str", "join", "Path")
# Calls that make a path and have no side effect, so that we can evaluate them ourselves.
_HARMLESS = (
    *_JOINERS,
    *("format", "dirname", "abspath", "resolve", "expanduser", "home", "joinpath"),
    *("with_name", "with_suffix", "as_posix", "fspath"),
)
_VARYING = ("member", "epoch", "step", "condition")  # Attributes of a measurement's snapshot.


class PathsInSource:
    """Collects the patterns of a function, and of the user's functions that it calls."""

    def __init__(self) -> None:
        self.read: set[str] = set()
        self._written: dict[CodeType, set[str]] = {}

    def add(self, code: CodeType, scope: dict[str, Any], line: int | None) -> set[str]:
        """Take a function's paths, or those that one line reads. Returns the new ones it reads.

        `scope` has the values of the function's names, as far as they are known.
        """
        calls, names = calls_of(code), _Names(scope, _assignments(code))
        reading = (call for call in calls.reading if line in (None, call.lineno))
        new = {pattern for call in reading for pattern in _read_by(call, names)} - self.read
        self.read |= new
        if line is None:
            written = (pattern for call in calls.regular for pattern in _written_by(call, names))
            self._written.setdefault(code, set()).update(written)
        return new

    def outputs(self) -> Iterator[str]:
        """The existing files that the source writes, apart from caches."""
        calls = [calls_of(code) for code in self._written]
        fill_caches = {_name(call) for each in calls for call in each.if_missing}
        fill_caches -= {_name(call) for each in calls for call in each.regular}
        for code, patterns in self._written.items():
            for pattern in () if code.co_name in fill_caches else patterns:
                # A `*` could match unrelated inputs, so the pattern must be one that is read back.
                folder = os.path.dirname(pattern)
                read_back = any(fnmatchcase(pattern, p) or p == folder for p in self.read)
                if "*" not in pattern or read_back:
                    yield from glob.glob(pattern, include_hidden=True)


class Calls(NamedTuple):
    """The calls in one function's source."""

    reading: list[ast.Call]
    if_missing: list[ast.Call]  # Those made only when a file is missing, as to fill a cache.
    regular: list[ast.Call]  # All but those.
    touch_files: bool


@functools.lru_cache(maxsize=1024)
def calls_of(code: CodeType) -> Calls:
    nodes = list(ast.walk(syntax_of(code) or ast.Pass()))
    guarded = {each for node in nodes for line in _if_missing(node) for each in ast.walk(line)}
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    reading = [call for call in calls if _is_reading(call)]
    regular = [call for call in calls if call not in guarded]
    if_missing = [call for call in calls if call in guarded]
    return Calls(reading, if_missing, regular, bool(reading) or any(map(_destinations, regular)))


class _Names(NamedTuple):
    """What is known of a function's names. With that, an expression becomes a pattern."""

    values: dict[str, Any]
    assigned: dict[str, ast.expr]  # The expression that the source assigns to each local name.

    def pattern(self, node: ast.expr) -> str:
        calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
        if all(_name(call) in _HARMLESS for call in calls) and not self.varies(node):
            with contextlib.suppress(Exception):  # It may name a variable that has no value yet.
                return self._evaluated(node)
        match node:
            case ast.JoinedStr(values):
                return "".join(map(self.pattern, values))
            case ast.FormattedValue(value):
                return self.pattern(value)
            case ast.BinOp(left, ast.Add() | ast.Div() as sign, right):
                return self.pattern(left) + "/" * isinstance(sign, ast.Div) + self.pattern(right)
            case ast.Call(args=parts) if _name(node) in _JOINERS:
                return "/".join(map(self.pattern, parts))
            case ast.Name(name) if name in self.assigned:
                return self._without(name).pattern(self.assigned[name])
        return "*"

    def varies(self, node: ast.expr) -> bool:
        """Whether an expression depends on the member, the epoch or the condition."""
        for each in ast.walk(node):
            if isinstance(each, ast.Attribute) and each.attr in _VARYING:
                return True
            name = each.id if isinstance(each, ast.Name) else ""
            if name in self.assigned and self._without(name).varies(self.assigned[name]):
                return True
        return False

    def database(self, node: ast.expr | None) -> list[ast.expr]:
        """The path given to the `connect` that a connection or a cursor came from."""
        match node:
            case ast.Call(args=given) if _name(node) == "connect":
                return given[:1]
            case ast.Call(inner) | ast.Attribute(inner):
                return self.database(inner)
            case ast.Name(name) if name in self.assigned:
                return self._without(name).database(self.assigned[name])
        return []

    def _evaluated(self, node: ast.expr) -> str:
        whole = ast.JoinedStr([node]) if isinstance(node, ast.FormattedValue) else node
        tree = ast.fix_missing_locations(ast.Expression(whole))
        value = eval(compile(tree, "", "eval"), self.values)
        return glob.escape(os.fspath(value)) if isinstance(value, str | os.PathLike) else "*"

    def _without(self, name: str) -> "_Names":
        """So that following `path = path + ".pt"` comes to an end."""
        return _Names(self.values, {k: v for k, v in self.assigned.items() if k != name})


@functools.lru_cache(maxsize=256)
def _assignments(code: CodeType) -> dict[str, ast.expr]:
    found: dict[str, ast.expr] = {}
    for node in ast.walk(syntax_of(code) or ast.Pass()):
        match node:
            case ast.Assign(targets, value):
                found |= {each.id: value for each in targets if isinstance(each, ast.Name)}
            case ast.withitem(value, ast.Name(name)):
                found[name] = value
    return found


# What a call reads.


def _is_reading(call: ast.Call) -> bool:
    name = _name(call)
    return bool(READER.search(name)) and not (
        _NOT_GIVEN_THE_FILE.search(name) or _destinations(call)
    )


def _read_by(call: ast.Call, names: _Names) -> Iterator[str]:
    given = [*call.args[:1], *_path_keywords(call)]
    if isinstance(call.func, ast.Attribute) and not call.args:  # As in `path.read_text()`.
        given.append(call.func.value)
    for node in given:
        yield from _spellings(call, names.pattern(node))


# What a call writes.


def _written_by(call: ast.Call, names: _Names) -> Iterator[str]:
    """A pattern such as `*.pt` is left out, unless the `*` is known to be a member or an epoch."""
    helper = names.values.get(call.func.id) if isinstance(call.func, ast.Name) else None
    if isinstance(helper, FunctionType) and is_own(helper.__module__):
        destinations = _written_by_helper(call, helper)
    else:
        destinations = _destinations(call) or names.database(_changed_connection(call, names))
    for node in destinations:
        pattern = names.pattern(node)
        stem = os.path.splitext(os.path.basename(pattern))[0]
        if re.search(r"\w", stem) or (stem != pattern and names.varies(node)):
            yield from _spellings(call, pattern)
            return


def _destinations(call: ast.Call) -> list[ast.expr]:
    """The arguments that may be the path, if the call writes. Libraries put it first or second."""
    name = _name(call)
    owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    if _MOVER.fullmatch(ast.unparse(call.func)):
        return call.args[1:2]
    if name in ("replace", "rename") and len(call.args) == 1:  # `str.replace` takes two.
        return call.args
    if READER.search(name) and not _WRITER.match(name):
        return [*owner, *call.args[:1], *_path_keywords(call)] if _has_writing_mode(call) else []
    if name in _WRITING_METHODS_OF_PATH:
        return owner
    return [*_path_keywords(call), *call.args[:2]] if _WRITER.search(name) else []


def _written_by_helper(call: ast.Call, helper: FunctionType) -> list[ast.expr]:
    """The arguments that a user's own function writes to, judged by its source and not its name."""
    code = helper.__code__
    given = dict(zip(code.co_varnames[: code.co_argcount], call.args, strict=False))
    given |= {each.arg: each.value for each in call.keywords if each.arg}
    scope = {k: v for k, v in helper.__globals__.items() if not isinstance(v, FunctionType)}
    scope |= {name: name for name in given}  # Each parameter's name stands for its path.
    names = _Names(scope, _assignments(code))
    written = {path for each in calls_of(code).regular for path in _written_by(each, names)}
    return [node for name, node in given.items() if name in written]


def _has_writing_mode(call: ast.Call) -> bool:
    """`r+` counts only for `open`. Other readers take it for an array that may change in memory."""
    is_open = _name(call) == "open"  # As a method of `Path`, its first argument is the mode.
    given = [*call.args[0 if is_open else 1 :], *(keyword.value for keyword in call.keywords)]
    choices = (
        [each.body, each.orelse] if isinstance(each, ast.IfExp) else [each] for each in given
    )
    modes = (each.value for nodes in choices for each in nodes if isinstance(each, ast.Constant))
    return any(
        _WRITING_MODE.fullmatch(str(m)) or (is_open and m in ("r+", "rb+", "r+b")) for m in modes
    )


def _changed_connection(call: ast.Call, names: _Names) -> ast.expr | None:
    """The connection or cursor, if the call changes a database."""
    if _name(call) == "to_sql":
        given = [*call.args[1:], *(each.value for each in call.keywords if each.arg == "con")]
        return next(iter(given), None)
    executes = _name(call).startswith("execute") and call.args
    return call.func if executes and _WRITING_SQL.match(names.pattern(call.args[0])) else None


# Which writes fill a cache.


def _if_missing(node: ast.AST) -> Iterator[ast.stmt]:
    """The statements directly under a node that run only if some file doesn't exist."""
    if isinstance(node, ast.ExceptHandler):
        yield from node.body
    blocks = (block for _, block in ast.iter_fields(node) if isinstance(block, list))
    for block in blocks:
        for place, line in enumerate(block):
            returns = isinstance(line, ast.If | ast.Try) and isinstance(line.body[-1], ast.Return)
            if isinstance(line, ast.If) and (exists := _asks_exists(line.test)) is not None:
                yield from line.orelse if exists else line.body
                returns = returns and exists
            elif not isinstance(line, ast.Try):
                continue
            if returns:  # It returned if the file was there, so the rest runs only without it.
                yield from block[place + 1 :]


def _asks_exists(test: ast.expr) -> bool | None:
    """True if the test is that a file exists, False if that it doesn't, and None for any other."""
    match test:
        case ast.Call() if _name(test) in _EXISTS:
            return True
        case ast.UnaryOp(ast.Not(), inner) if (exists := _asks_exists(inner)) is not None:
            return not exists
        case ast.BoolOp(values=parts):
            return next((each for each in map(_asks_exists, parts) if each is not None), None)
    return None


# The parts of a call.


def _name(call: ast.Call) -> str:
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _path_keywords(call: ast.Call) -> list[ast.expr]:
    return [each.value for each in call.keywords if PATH_PARAMETER.search(each.arg or "")]


def _spellings(call: ast.Call, pattern: str) -> Iterator[str]:
    """The pattern, with and without the suffix that the call adds. A bare `*` gives none."""
    if re.search(r"\w", os.path.basename(pattern.rstrip("/"))) and "\0" not in pattern:
        yield pattern
        if _name(call) in _SUFFIXES and not os.path.splitext(pattern)[1]:
            yield pattern + _SUFFIXES[_name(call)]
