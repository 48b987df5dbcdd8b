"""Finds parts by kind and name. `pcbias/_built_in.py` says which files hold them."""

import dataclasses
import functools
import importlib
import pkgutil
from collections.abc import Sequence

from pcbias._conditions.part import Part
from pcbias._conditions.user_code.code import short_name

_LISTED: dict[str, tuple[str, Sequence[str]]] = {}


def list_parts(kind: str, users: str, files: Sequence[str]) -> None:
    """`users` is the class of a user's part. Nothing is imported until the kind is asked for."""
    _LISTED[kind] = users, files


@functools.cache
def users_class(kind: str) -> type[Part]:
    return pkgutil.resolve_name(f"pcbias.{_LISTED[kind][0]}")


@functools.cache
def built_in(kind: str) -> dict[str, Part]:
    """By name, in the order of the list."""
    found = {}
    for file in _LISTED[kind][1]:
        module = importlib.import_module(f"pcbias.{file}")
        for part in vars(module).values():
            if isinstance(part, Part) and part.kind == kind:
                found[part.name] = dataclasses.replace(part, built_in=True)
    return found


def part_named(kind: str, label: str) -> Part:
    return built_in(kind).get(label) or users_class(kind).unlisted(label)


def without_version(table: str) -> str:
    """A measurement's table as readers name it. A built-in one's cadence is no version."""
    return table if short_name(table) in built_in("measurement") else short_name(table)
