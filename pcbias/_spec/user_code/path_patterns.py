"""The paths that a function's source gives to readers, as patterns for `glob`.

A part of a path that isn't known, or that differs from member to member, is a `*`.
"""

import ast
import contextlib
import functools
import glob
import os
import re
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

from pcbias._spec.user_code.source import syntax_of

READER = re.compile(
    r"load|(?<!th)(?<!sp)(?<!al)read|open|from_?(file|txt|pretrained)|m(em|emory_)?map"
    r"|connect|File$|[Dd]ataset$|glob$|listdir|iterdir|scandir|import"
)
_NO_READER = re.compile(r"download|upload|import|glob$|dir$")  # Their argument is not the file.
_TO_WRITE = re.compile(r"[wax][bt+]*")  # As a mode of `open`.
_JOINERS = ("str", "join", "Path")
# Calls that make a path and do nothing else, so that they can be evaluated twice.
_HARMLESS = (
    *_JOINERS,
    *("format", "dirname", "abspath", "resolve", "expanduser", "home", "joinpath"),
    *("with_name", "with_suffix", "as_posix", "fspath"),
)
_VARYING = ("member", "epoch", "step", "condition")  # Of a measurement's snapshot.


def reader_calls(code: CodeType) -> list[ast.Call]:
    nodes = ast.walk(syntax_of(code) or ast.Pass())
    return [node for node in nodes if isinstance(node, ast.Call) and _reads(node)]


def patterns(code: CodeType, calls: Sequence[ast.Call], scope: dict[str, Any]) -> Iterator[str]:
    """`scope` has the values of the function's names, as far as they are known."""
    assigned = _assigned(code) if calls else {}
    for call in calls:
        given = [*call.args[:1], *(k.value for k in call.keywords if _names_a_path(k.arg))]
        if isinstance(call.func, ast.Attribute) and not call.args:  # As in `path.read_text()`.
            given.append(call.func.value)
        for pattern in (_pattern(node, scope, assigned) for node in given):
            if re.search(r"\w", os.path.basename(pattern.rstrip("/"))) and "\0" not in pattern:
                yield pattern


def _reads(node: ast.Call) -> bool:
    given = [*node.args, *(keyword.value for keyword in node.keywords)]
    modes = (str(each.value) for each in given if isinstance(each, ast.Constant))
    name = _called(node)
    reader = READER.search(name) and not _NO_READER.search(name)
    return bool(reader) and not any(map(_TO_WRITE.fullmatch, modes))


def _called(call: ast.Call) -> str:
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _names_a_path(keyword: str | None) -> bool:
    return bool(re.search("file|path|source", keyword or ""))


@functools.lru_cache(maxsize=256)
def _assigned(code: CodeType) -> dict[str, ast.expr]:
    return {
        target.id: node.value
        for node in ast.walk(syntax_of(code) or ast.Pass())
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
    }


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
        case ast.Call(args=parts) if _called(node) in _JOINERS:
            return "/".join(map(of, parts))
        case ast.Name(name) if name in assigned:
            return _pattern(assigned[name], scope, _without(assigned, name))
    return "*"


def _is_fixed(node: ast.expr, assigned: dict[str, ast.expr]) -> bool:
    """Whether it is harmless to evaluate, and the same for every member."""
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
    return all(_called(call) in _HARMLESS for call in calls) and not _varies(node, assigned)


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
