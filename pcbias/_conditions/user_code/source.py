"""Where code comes from: whether it is the user's or a library's, and its syntax tree.

A function is hashed by its syntax tree, which comments, layout and Python's version don't affect.
A file may have been edited since it was imported, so a tree is used only if it compiles to the code
that is running. Code with no such source, as from `exec`, is described by its bytecode, which
changes with Python's minor version.
"""

import __future__

import ast
import bisect
import dis
import functools
import importlib.util
import linecache
import os
import site
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_SCOPES = _FUNCTIONS | ast.ClassDef | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_NO_EFFECT = ("ctx", "kind", "type_comment")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}


def is_own(name: str) -> bool:
    """Whether the imported module of this name is the user's, and not a library's or ours."""
    module = sys.modules.get(name)
    if module is None or name == "__main__":  # A sweep file, or a notebook.
        return True
    file = getattr(module, "__file__", None) or next(iter(vars(module).get("__path__", ())), "")
    return bool(file) and name.partition(".")[0] != "pcbias" and not is_installed(file)


def is_own_import(name: str) -> bool:
    """Whether `import name` would give a module of the user's. It needn't be imported yet."""
    package = name.partition(".")[0]
    if package == "pcbias" or package in sys.stdlib_module_names:
        return False
    if package in sys.modules:
        return is_own(package)
    spec = importlib.util.find_spec(package)
    places = [spec.origin] if spec and spec.origin else spec and spec.submodule_search_locations
    return bool(places and not is_installed(next(iter(places))))


def is_own_frame(frame: FrameType) -> bool:
    return "__name__" in frame.f_globals and is_own(frame.f_globals["__name__"])


@functools.cache
def is_installed(file: str) -> bool:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    path = Path(os.path.realpath(file))
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or any(
        path.is_relative_to(os.path.realpath(folder)) for folder in folders
    )


def described(code: CodeType) -> str:
    """The text to hash. It leaves out the function's name, decorators and defaults."""
    node = syntax_of(code)
    if not isinstance(node, _FUNCTIONS):
        return _bytecode(code)
    return _dumped([type(node).__name__, _signature(code), node.body])


def syntax_of(code: CodeType) -> ast.AST | None:
    """None if its file is missing, or no longer compiles to this code."""
    flags, wanted = code.co_flags & __future__.annotations.compiler_flag, _bytecode(code)
    for _ in ("as it was cached", "as it is now"):
        text = "".join(linecache.getlines(code.co_filename))
        for whole in (True, False):  # A notebook compiles a statement at a time, to other bytecode.
            if node := _definitions(text, flags, whole).get((code.co_qualname, wanted)):
                return node
        linecache.checkcache(code.co_filename)
    return None


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and all that is defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


@functools.lru_cache(maxsize=64)
def _definitions(text: str, flags: int, whole: bool) -> dict[tuple[str, str], ast.AST]:
    """A file's functions and other scopes, by their names and bytecode."""
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        with warnings.catch_warnings(action="ignore"):  # Importing it has shown them already.
            tree = ast.parse(text)
            parts = [tree] if whole else [ast.Module([each], []) for each in tree.body]
            compiled = [compile(part, "", "exec", flags, dont_inherit=True) for part in parts]
    except (SyntaxError, ValueError):
        return {}
    nodes = {
        dis.Positions(node.lineno, node.end_lineno, node.col_offset, node.end_col_offset): node
        for node in ast.walk(tree)
        if isinstance(node, _SCOPES)
    }
    return {
        (step.argval.co_qualname, _bytecode(step.argval)): nodes[step.positions]
        for module in compiled
        for parent in nested(module)
        for step in dis.get_instructions(parent)
        if isinstance(step.argval, CodeType) and step.positions in nodes
    }


def _dumped(node: Any) -> str:
    """Like `ast.dump`, but without empty fields, since each version of Python adds some."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, list):
        return f"[{','.join(_dumped(each) for each in node if not _is_docstring(each))}]"
    if isinstance(node, ast.JoinedStr):  # Some versions parse empty text into a format.
        return "f" + _dumped([each for each in node.values if getattr(each, "value", None) != ""])
    if isinstance(node, ast.AST):
        fields = sorted(f for f in ast.iter_fields(node) if f[0] not in _NO_EFFECT)
        given = (f"{key}={_dumped(value)}" for key, value in fields if value not in (None, []))
        return f"{type(node).__name__}({','.join(given)})"
    return ascii(node)


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _signature(code: CodeType) -> tuple[object, ...]:
    starred = bool(code.co_flags & 4), bool(code.co_flags & 8)  # *args, and **keywords.
    counts = code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount
    return code.co_varnames[: sum((*counts[1:], *starred))], counts, starred


def _bytecode(code: CodeType) -> str:
    """The instructions, without those that only mark a line."""
    listing, steps = dis.Bytecode(code), list[dis.Instruction]()
    for step in listing:
        if (step.opname, step.argval) == ("STORE_NAME", "__firstlineno__"):  # From Python 3.13.
            steps.pop()
        elif step.opname not in ("NOP", "EXTENDED_ARG"):
            steps.append(step)
    place = functools.partial(bisect.bisect_left, [step.offset for step in steps])

    def argument(step: dis.Instruction) -> object:
        if isinstance(step.argval, CodeType):
            return _bytecode(step.argval)
        if isinstance(step.argval, frozenset):
            return sorted(map(ascii, step.argval))
        if step.opcode in _JUMPS:
            return place(step.argval)
        return ascii(step.argval) if step.opcode in dis.hasconst else step.argrepr or step.arg

    entries = listing.exception_entries  # type: ignore[attr-defined]
    handlers = [(place(each.start), place(each.end), place(each.target)) for each in entries]
    return f"{_signature(code)} {handlers} " + " ".join(f"{s.opname}({argument(s)})" for s in steps)
