"""The derived tables. Each `DerivedTable` at the top level of a file here is found automatically.

These files are imported by every reader of a store, so they must not import Matplotlib or torch.
"""

import functools
import importlib
import pkgutil
from collections.abc import Iterable
from typing import Any

from pcbias._base.errors import InputError
from pcbias._conditions.catalogue import built_in
from pcbias._measurements._stored import built_in_tables
from pcbias._store.schemas import SCHEMAS
from pcbias.analysis._tables.declaration import DerivedTable


@functools.cache
def derived_tables() -> dict[str, DerivedTable]:
    """By name."""
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    found = (each for module in modules for each in vars(module).values())
    return {each.name: each for each in found if isinstance(each, DerivedTable)}


def is_our_table(name: str) -> bool:
    models: Iterable[Any] = built_in("model").values()
    recorded = (table for model in models for table in model.records)
    return name.lower() in (*derived_tables(), *SCHEMAS, *built_in_tables(), *recorded)


def refuse_our_table_names(what: str, name: str) -> None:
    """`Results.table` finds a table by its name alone, so a user's can't share one of ours."""
    if is_our_table(name):
        raise InputError(f"{what} can't be named {name}, as one of pcbias's tables is. Rename it.")
