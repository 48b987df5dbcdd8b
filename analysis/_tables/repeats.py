"""Members that are copies of others count once. Copies would agree even on pure noise."""

import hashlib
from collections.abc import Iterator, Mapping

import pyarrow.compute as pc

from pcbias._conditions.models import LEARNING_TABLES, MODELS
from pcbias._store.ledger import Inventory, Ledger, Row
from pcbias._store.schemas import to_array

REPEATED = "repeated"  # A state that members have in analysis alone. The store keeps them as done.


def without_repeats(ledger: Ledger, inventory: Inventory, rows: Mapping[str, Row]) -> Inventory:
    """`rows` are of `conditions`. pcbias seeds the built-in models itself, so they aren't read."""
    members = {}
    for id in (id for id, row in rows.items() if row["model"] not in MODELS):
        members[id] = own = dict(inventory.members[id])
        for member, first in _repeats(ledger, id, inventory.measured(id, LEARNING_TABLES)):
            reason = f"its loss is that of member {first} at every epoch"
            own[member] = own[member] | {"state": REPEATED, "reason": reason}
    return inventory.with_members(members)


def _repeats(ledger: Ledger, id: str, members: list[int]) -> Iterator[tuple[int, int]]:
    """Each copy, with the first member that has its losses."""
    first: dict[bytes, int] = {}
    for table in ledger.read("curves", id, members, ["member", "loss"]):
        own = pc.unique(table["member"]).to_pylist()
        for member, loss in zip(own, to_array(table["loss"]).reshape(len(own), -1), strict=True):
            if (original := first.setdefault(hashlib.sha256(loss.data).digest(), member)) != member:
                yield member, original
