"""Spares a report the figures and data files that would come out as they were."""

import hashlib
import json
from collections.abc import Callable, Iterable

from pcbias._store.files import Files
from pcbias._store.ledger import Inventory
from pcbias.analysis._tables.study import Study

Made = dict[str, bytes]  # Files, by their paths in the report.
Record = dict[str, dict[str, int]]  # By a key of what they show: files' paths, and checksums.


class Reuse:
    """With no arguments, it makes everything."""

    def __init__(
        self,
        report: Files | None = None,
        before: Record | None = None,
        checksums: dict[str, int] | None = None,
        context: object = None,
    ) -> None:
        """`checksums` are of the files as they are now. `context` bears on all of them."""
        self._report, self._context = report, context
        there = (checksums or {}).items()
        self._sound = {key: own for key, own in (before or {}).items() if own.items() <= there}
        self.paths: dict[str, list[str]] = {}  # Of all that has been asked for, by key.

    def get(self, shows: object, make: Callable[[], Made]) -> Made:
        """`shows` must change whenever the files would."""
        text = json.dumps([self._context, shows], sort_keys=True)
        key = hashlib.sha256(text.encode()).hexdigest()[:16]
        if self._report and key in self._sound:
            made = {path: self._report.read(path) for path in self._sound[key]}
        else:
            made = make()
        self.paths[key] = list(made)
        return made


def results_of(study: Study, inventory: Inventory, ids: Iterable[str]) -> object:
    """What tells one state of some conditions' results from another."""
    members = [sorted(inventory.members[id].items()) for id in ids]
    whole = hashlib.sha256(json.dumps(members).encode()).hexdigest()
    return study.label, whole
