"""Keeps each condition's `Summary` in the store's memo, so that it is computed once."""

import base64
import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from pcbias._base.version import code_hash, hash_files
from pcbias._conditions.condition import Condition
from pcbias._store.inventory import Inventory
from pcbias._store.store import Store
from pcbias.analysis._stats.consistency import Curve
from pcbias.analysis._stats.interval import Estimate
from pcbias.analysis._tables.summary import SplitSummary, Summary, summarise

_CLASSES: dict[str, Any] = {c.__name__: c for c in (Summary, SplitSummary, Estimate, Curve)}


def stamp_of(*shown: object) -> str:
    """A hash of JSON values, and of the code that reports them. It takes NaN, unlike `digest`."""
    return hashlib.sha256(json.dumps([_code(), shown], sort_keys=True).encode()).hexdigest()[:16]


@functools.cache
def _code() -> str:
    analysis, kinds = Path(__file__).parent.parent, ("py", "html", "js", "css")
    return code_hash() + hash_files([p for kind in kinds for p in analysis.rglob(f"*.{kind}")])


def members_stamp(inventory: Inventory, id: str) -> str:
    return stamp_of(id, sorted(inventory.members[id].items()))


def summary_name(id: str) -> str:
    return f"summaries/{id}"


def summary_of(
    store: Store, inventory: Inventory, id: str, condition: Condition, stamp: str
) -> Summary:
    """`stamp` is the `members_stamp`."""
    if found := store.memo.get(summary_name(id), stamp):
        return _from_plain(found)
    summary = summarise(store, inventory, id, condition)
    store.memo.put(summary_name(id), stamp, plain(summary))
    return summary


def plain(value: Any) -> Any:
    """As JSON. Each object has one key, which names its class."""
    if isinstance(value, np.ndarray):
        return {"array": [value.dtype.str, value.shape, base64.b64encode(value.tobytes()).decode()]}
    if dataclasses.is_dataclass(value):
        fields = [plain(getattr(value, each.name)) for each in dataclasses.fields(value)]
        return {type(value).__name__: fields}
    if isinstance(value, dict):
        return {"dict": plain(list(value.items()))}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def _from_plain(value: Any) -> Any:
    if not isinstance(value, dict):
        return list(map(_from_plain, value)) if isinstance(value, list) else value
    ((kind, parts),) = value.items()
    if kind == "array":
        return np.frombuffer(base64.b64decode(parts[2]), parts[0]).reshape(parts[1])
    return dict(_from_plain(parts)) if kind == "dict" else _CLASSES[kind](*_from_plain(parts))
