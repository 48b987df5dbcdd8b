"""A user's function as text for people, with the imports, helpers and constants that it names.

Nothing else of its file is taken, since a file may log in somewhere or list private paths. A
constant is given by its value only if that is made of numbers. Any other is given by the statement
that assigns it, so that what was read from a file or the environment stays out.
"""

import __future__

import ast
import contextlib
import functools
import inspect
import linecache
import re
import symtable
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from pcbias._base.credentials import scrubbed_code
from pcbias._conditions.user_code.code import name_of
from pcbias._conditions.user_code.fingerprint import closure_of, wrapped_by
from pcbias._conditions.user_code.source import is_own, syntax_of

_FUTURE = "from __future__ import annotations"
_MOST_NUMBERS = 1000  # In one constant.
_Scope = Mapping[str, Any]


def source_text(roots: Iterable[Any]) -> str:
    """One module that defines these functions, classes or parts, as far as they are the user's."""
    found = _Excerpt()
    for root in roots:
        function = root.function if _is_part(root) else root
        try:
            found.imports.update(filter(None, [_library_import(name_of(function), function)]))
            found.add(function)
        except Exception as error:  # The text is for people, so the run is worth more.
            why = f"{name_of(function)} couldn't be read: {type(error).__name__}"
            found.definitions[f"# The source of {why}."] = None
    imports = sorted(found.imports, key=lambda line: (line != _FUTURE, line[0] == "f", line))
    pieces = "\n".join(map(_scrubbed, imports)), *map(_scrubbed, found.definitions)
    return "\n\n".join(f"{piece}\n" for piece in pieces if piece)


def _scrubbed(piece: str) -> str:
    try:
        return scrubbed_code(piece)
    except SyntaxError:
        return "# A statement is left out, since it isn't valid Python on its own."


class _Excerpt:
    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: dict[str, None] = {}  # Each comes after those that it needs.
        self._seen: dict[object, object] = {}

    def add(self, value: Any, file: str = "", scope: _Scope | None = None) -> None:
        """`file` and `scope` are those of the code that named it."""
        if self._met(id(value), value):
            return
        if inner := _inside(value):
            for each in inner:
                self.add(each, file, scope)
        elif isinstance(value, FunctionType):
            if is_own(value.__globals__.get("__name__", "")):
                code, scope = value.__code__, value.__globals__ | closure_of(value)
                if code.co_flags & __future__.annotations.compiler_flag:
                    self.imports.add(_FUTURE)
                self._define(value.__name__, syntax_of(code), code.co_filename, scope)
        elif isinstance(value, type):
            if is_own(value.__module__):
                self._add_class(value, file, scope or {})
        else:
            self.add(type(value), file, scope)

    def _add_class(self, kind: type, file: str, scope: _Scope) -> None:
        """`inspect.getsource` can't find a class of a notebook or of a sweep file."""
        line = 0
        for method in (m for m in vars(kind).values() if isinstance(m, FunctionType)):
            if syntax_of(code := (method := inspect.unwrap(method)).__code__):
                file, line = code.co_filename, code.co_firstlineno
                scope = {**scope, **method.__globals__, **closure_of(method)}
        classes = (node for node in ast.walk(_tree(_text(file))) if isinstance(node, ast.ClassDef))
        own = (n for n in classes if not line or n.lineno <= line <= (n.end_lineno or 0))
        name = kind.__name__
        self._define(name, next((node for node in own if node.name == name), None), file, scope)

    def _define(self, name: str, node: ast.AST | None, file: str, scope: _Scope) -> None:
        if node is None:
            self.definitions[f"# The source of {name} couldn't be found."] = None
            return
        for used, attributes in _names_in(node).items():
            if used in scope and not self._met((file, used, id(scope[used]))):
                self._bind(used, file, scope)
            module = scope.get(used)
            if isinstance(module, ModuleType) and is_own(module.__name__):
                for each in (each for each in attributes if each in vars(module)):
                    if not self._met((module, each)):
                        self._bind(each, getattr(module, "__file__", ""), vars(module))
        self.definitions[_as_written(node, _text(file))] = None

    def _bind(self, name: str, file: str, scope: _Scope) -> None:
        value, tree = scope[name], _tree(_text(file))
        imported = next(_imports_of(name, tree), None)
        function = inspect.unwrap(value.function if _is_part(value) else value)
        defined = _is_users(function) and function.__name__.isidentifier()
        assignments = [each for each in tree.body if name in _assigned_by(each)]
        written = " ".join(map(ast.unparse, assignments))
        if isinstance(value, ModuleType):
            self.imports.add(imported or _import(value.__name__, name))
        elif _is_numbers(value) and not re.search("environ|getenv", written):
            self.definitions[f"{name} = {value!r}"] = None
        elif defined or assignments:
            if defined:
                self.add(value, file, scope)
            for statement in assignments:
                self._define(name, statement, file, scope)
            if not assignments and function.__name__ != name:
                self.definitions[f"{name} = {function.__name__}"] = None
        elif line := imported or _library_import(name, value):
            self.imports.add(line)
        elif not name.startswith("__"):
            self.definitions[f"# The value of {name}, a {type(value).__name__}, isn't kept."] = None

    def _met(self, key: object, held: object = None) -> bool:
        """Whether it has been met before. An object is held, so that its id isn't reused."""
        met = key in self._seen
        self._seen[key] = held
        return met


def _is_part(value: object) -> bool:
    return type(value).__module__.startswith("pcbias.") and hasattr(value, "function")


def _inside(value: Any) -> list[object]:
    if _is_part(value):
        return [value.function]
    if isinstance(value, FunctionType) and "__wrapped__" in vars(value):
        return [vars(value)["__wrapped__"]]
    return list(filter(callable, wrapped_by(value)))


def _names_in(node: ast.AST) -> dict[str, list[str]]:
    """The names that it takes from outside, each with the attributes that it asks of them."""
    tables = [symtable.symtable(ast.unparse(node), "", "exec")]
    for table in tables:
        tables += table.get_children()
    outside = {s.get_name() for t in tables for s in t.get_symbols() if s.is_global()}
    found: dict[str, list[str]] = {}
    for each in ast.walk(node):
        match each:
            case ast.Attribute(ast.Name(name), attribute) if name in outside:
                found.setdefault(name, []).append(attribute)
            case ast.Name(name, ast.Load()) if name in outside:
                found.setdefault(name, [])
    return found


def _as_written(node: Any, text: str) -> str:
    """With its comments and layout, if its lines mean the same when they stand alone."""
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    lines = textwrap.dedent("\n".join(text.split("\n")[first - 1 : node.end_lineno]))
    same = [ast.dump(each) for each in _tree(lines).body] == [ast.dump(node)]
    return lines if same else ast.unparse(node)


def _assigned_by(statement: ast.stmt) -> set[str]:
    """`TABLE["a"] = 1` counts for `TABLE`."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return set()
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return {n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)}


def _imports_of(name: str, tree: ast.Module) -> Iterator[str]:
    """The file's own lines, since they have a library's public names."""
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            if name == (alias.asname or alias.name.partition(".")[0]):
                if isinstance(node, ast.Import):
                    yield ast.unparse(ast.Import([alias]))
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield ast.unparse(ast.ImportFrom(node.module, [alias], 0))


def _import(module: str, name: str) -> str:
    if not all(map(str.isidentifier, module.split("."))):
        return f"{name} = __import__('importlib').import_module({module!r})"
    return f"import {module}" + f" as {name}" * (module != name)


def _library_import(name: str, value: Any) -> str | None:
    """For a function or class that no line of this file imports, as in a notebook."""
    if (inspect.isroutine(value) or isinstance(value, type)) and not _is_users(value):
        module, own = getattr(value, "__module__", None), value.__qualname__
        if module and own.isidentifier():
            return f"from {module} {_import(own, name)}"
    return None


def _is_users(value: object) -> bool:
    return isinstance(value, FunctionType | type) and is_own(value.__module__)


def _is_numbers(value: Any) -> bool:
    if type(value) in (tuple, list):
        return len(value) <= _MOST_NUMBERS and all(map(_is_numbers, value))
    return value is None or (type(value) in (bool, int, float) and abs(value) < 2**63)


def _text(file: str) -> str:
    return "".join(linecache.getlines(file))


@functools.lru_cache(maxsize=64)
def _tree(text: str) -> ast.Module:
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return ast.parse(text)
    return ast.Module([], [])
