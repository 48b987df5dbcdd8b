"""The paths that a function's source gives to readers and writers, as patterns for `glob`.

A part of a path that isn't known, or that differs from member to member, is a `*`.
"""

import ast
import contextlib
import functools
import glob
import os
import re
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from pcbias._conditions.user_code.fingerprint import is_own
from pcbias._conditions.user_code.source import syntax_of

READER = re.compile(
    r"load|(?<!th)(?<!sp)(?<!al)read|open|from_?(file|txt|pretrained)|m(em|emory_)?map"
    r"|connect|File$|[Dd]ataset$|glob$|listdir|iterdir|scandir|import"
)
_NO_READER = re.compile(r"download|upload|import|glob$|dir$")  # Their argument is not the file.
PATH_PARAMETER = re.compile(r"file|path|source|fname")
_WRITER = re.compile(
    r"save(?!d)|write.|.write|dump|tofile|to_(csv|json|parquet|pickle|feather|hdf)"
)
_WRITERS_OF_PATH = ("write_text", "write_bytes", "touch")  # Its methods.
_MOVER = re.compile(r"(os|shutil)\.(replace|rename|move|copy\w*)")
_TO_WRITE = re.compile(r"[wax][bt+]*")  # As a mode of `open`.
_CHANGES_DATABASE = re.compile(r"\s*(insert|replace|update|delete)\s", re.IGNORECASE)
_EXISTS = ("exists", "isfile", "is_file", "isdir", "is_dir")
# What a library adds to a name that has no suffix.
_SUFFIXES = {"loadmat": ".mat", "savemat": ".mat", "save": ".npy", "savez": ".npz"}
_JOINERS = ("str", "join", "Path")
# Calls that make a path and do nothing else, so that they can be evaluated twice.
_HARMLESS = (
    *_JOINERS,
    *("format", "dirname", "abspath", "resolve", "expanduser", "home", "joinpath"),
    *("with_name", "with_suffix", "as_posix", "fspath"),
)
_VARYING = ("member", "epoch", "step", "condition")  # Of a measurement's snapshot.


class Calls(NamedTuple):
    """Those in a function's source."""

    reading: list[ast.Call]
    filling: list[ast.Call]  # Made only when a file is missing, as to fill a cache.
    others: list[ast.Call]  # All but those.

    def touch_files(self) -> bool:
        return bool(self.reading) or any(_targets(call) for call in self.others)


@functools.lru_cache(maxsize=256)
def calls_of(code: CodeType) -> Calls:
    nodes = list(ast.walk(syntax_of(code) or ast.Pass()))
    guarded = {each for node in nodes for line in _if_missing(node) for each in ast.walk(line)}
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    return Calls(
        reading=[call for call in calls if _reads(call)],
        filling=[call for call in calls if call in guarded],
        others=[call for call in calls if call not in guarded],
    )


def read_by(call: ast.Call, code: CodeType, scope: dict[str, Any]) -> Iterator[str]:
    """`scope` has the values of the function's names, as far as they are known."""
    given = [*call.args[:1], *_path_keywords(call)]
    if isinstance(call.func, ast.Attribute) and not call.args:  # As in `path.read_text()`.
        given.append(call.func.value)
    for node in given:
        yield from _paths(call, _pattern(node, scope, _assigned(code)))


def written_by(call: ast.Call, code: CodeType, scope: dict[str, Any]) -> Iterator[str]:
    """A pattern such as `*.pt` is left out, unless the `*` is known to be a member or an epoch."""
    assigned = _assigned(code)
    helper = scope.get(call.func.id) if isinstance(call.func, ast.Name) else None
    if isinstance(helper, FunctionType) and is_own(helper.__module__):
        targets = _written_arguments(call, helper)
    else:
        targets = _targets(call) or _database(call, scope, assigned)
    for node in targets:
        pattern = _pattern(node, scope, assigned)
        stem = os.path.splitext(os.path.basename(pattern))[0]
        if re.search(r"\w", stem) or (stem != pattern and _varies(node, assigned)):
            yield from _paths(call, pattern)
            return


def _paths(call: ast.Call, pattern: str) -> Iterator[str]:
    if re.search(r"\w", os.path.basename(pattern.rstrip("/"))) and "\0" not in pattern:
        yield pattern
        if called(call) in _SUFFIXES and not os.path.splitext(pattern)[1]:
            yield pattern + _SUFFIXES[called(call)]


def _reads(call: ast.Call) -> bool:
    name = called(call)
    return bool(READER.search(name)) and not _NO_READER.search(name) and not _targets(call)


def _targets(call: ast.Call) -> list[ast.expr]:
    """Where the path may be, if the call writes one. Libraries put it first or second."""
    name = called(call)
    owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    if _MOVER.fullmatch(ast.unparse(call.func)):
        return call.args[1:2]
    if name in ("replace", "rename") and len(call.args) == 1:  # Of a `Path`. Text's takes two.
        return call.args
    if READER.search(name) and not _WRITER.match(name):
        return [*owner, *call.args[:1], *_path_keywords(call)] if _has_writing_mode(call) else []
    if name in _WRITERS_OF_PATH:
        return owner
    return [*_path_keywords(call), *call.args[:2]] if _WRITER.search(name) else []


def _written_arguments(call: ast.Call, helper: FunctionType) -> list[ast.expr]:
    """The source of a user's own function tells which it writes to, whatever its name is."""
    code = helper.__code__
    given = dict(zip(code.co_varnames[: code.co_argcount], call.args, strict=False))
    given |= {each.arg: each.value for each in call.keywords if each.arg}
    scope = {k: v for k, v in helper.__globals__.items() if not isinstance(v, FunctionType)}
    scope |= {name: name for name in given}  # Each parameter's name stands for its path.
    written = {path for each in calls_of(code).others for path in written_by(each, code, scope)}
    return [node for name, node in given.items() if name in written]


def _has_writing_mode(call: ast.Call) -> bool:
    """Other readers than `open` are given `r+` for an array that can be changed in memory."""
    is_open = called(call) == "open"  # As a method of `Path`, its first argument is the mode.
    given = [*call.args[0 if is_open else 1 :], *(keyword.value for keyword in call.keywords)]
    choices = (
        [each.body, each.orelse] if isinstance(each, ast.IfExp) else [each] for each in given
    )
    modes = (each.value for nodes in choices for each in nodes if isinstance(each, ast.Constant))
    return any(
        _TO_WRITE.fullmatch(str(m)) or (is_open and m in ("r+", "rb+", "r+b")) for m in modes
    )


def _database(
    call: ast.Call, scope: dict[str, Any], assigned: dict[str, ast.expr]
) -> list[ast.expr]:
    """What `connect` was given, if the call changes a database."""
    node: ast.expr | None = None
    if called(call) == "to_sql":
        node = next(
            iter([*call.args[1:], *(k.value for k in call.keywords if k.arg == "con")]), None
        )
    elif called(call).startswith("execute") and call.args:
        node = (
            call.func if _CHANGES_DATABASE.match(_pattern(call.args[0], scope, assigned)) else None
        )
    while True:
        match node:
            case ast.Call(args=given) if called(node) == "connect":
                return given[:1]
            case ast.Call(inner) | ast.Attribute(inner):
                node = inner
            case ast.Name(name) if name in assigned:
                node, assigned = assigned[name], _without(assigned, name)
            case _:
                return []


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
            if returns:
                yield from block[place + 1 :]


def _asks_exists(test: ast.expr) -> bool | None:
    """True if the test is that a file exists, False if that it doesn't, and None for any other."""
    match test:
        case ast.Call() if called(test) in _EXISTS:
            return True
        case ast.UnaryOp(ast.Not(), inner) if (exists := _asks_exists(inner)) is not None:
            return not exists
        case ast.BoolOp(values=parts):
            return next((each for each in map(_asks_exists, parts) if each is not None), None)
    return None


def called(call: ast.Call) -> str:
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _path_keywords(call: ast.Call) -> list[ast.expr]:
    return [each.value for each in call.keywords if PATH_PARAMETER.search(each.arg or "")]


@functools.lru_cache(maxsize=256)
def _assigned(code: CodeType) -> dict[str, ast.expr]:
    found: dict[str, ast.expr] = {}
    for node in ast.walk(syntax_of(code) or ast.Pass()):
        match node:
            case ast.Assign(targets, value):
                found |= {each.id: value for each in targets if isinstance(each, ast.Name)}
            case ast.withitem(value, ast.Name(name)):
                found[name] = value
    return found


def _pattern(node: ast.expr, scope: dict[str, Any], assigned: dict[str, ast.expr]) -> str:
    def of(part: ast.expr) -> str:
        return _pattern(part, scope, assigned)

    if _is_fixed(node, assigned):
        with contextlib.suppress(Exception):  # It may name a variable that has no value yet.
            whole = ast.JoinedStr([node]) if isinstance(node, ast.FormattedValue) else node
            tree = ast.fix_missing_locations(ast.Expression(whole))
            value = eval(compile(tree, "", "eval"), scope)
            return glob.escape(os.fspath(value)) if isinstance(value, str | os.PathLike) else "*"
    match node:
        case ast.JoinedStr(values):
            return "".join(map(of, values))
        case ast.FormattedValue(value):
            return of(value)
        case ast.BinOp(left, ast.Add() | ast.Div() as sign, right):
            return of(left) + "/" * isinstance(sign, ast.Div) + of(right)
        case ast.Call(args=parts) if called(node) in _JOINERS:
            return "/".join(map(of, parts))
        case ast.Name(name) if name in assigned:
            return _pattern(assigned[name], scope, _without(assigned, name))
    return "*"


def _is_fixed(node: ast.expr, assigned: dict[str, ast.expr]) -> bool:
    """Whether it is harmless to evaluate, and the same for every member."""
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
    return all(called(call) in _HARMLESS for call in calls) and not _varies(node, assigned)


def _varies(node: ast.expr, assigned: dict[str, ast.expr]) -> bool:
    for each in ast.walk(node):
        if isinstance(each, ast.Attribute) and each.attr in _VARYING:
            return True
        name = each.id if isinstance(each, ast.Name) else ""
        if name in assigned and _varies(assigned[name], _without(assigned, name)):
            return True
    return False


def _without(assigned: dict[str, ast.expr], name: str) -> dict[str, ast.expr]:
    return {key: value for key, value in assigned.items() if key != name}
