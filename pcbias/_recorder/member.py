"""Puts a recorded run into its ensemble. No step reads more as the store grows."""

from pcbias._base.errors import InputError
from pcbias._base.version import provenance
from pcbias._conditions.grid import MAX_MEMBERS
from pcbias._conditions.models import DEFAULT_EXPERIMENT
from pcbias._conditions.rules import WHOLE
from pcbias._conditions.settings import Condition, digest
from pcbias._data.dataset import Dataset
from pcbias._data.prepare import Preparer
from pcbias._recorder.history import History
from pcbias._run.datasets import register_dataset, score_examples
from pcbias._store.commit import fingerprint
from pcbias._store.conditions import condition_row
from pcbias._store.schemas import BlockResults
from pcbias._store.store import Store


def checked_number(member: object) -> int | None:
    number = None if member is None else WHOLE.parse("member", member)
    if (number or 0) >= MAX_MEMBERS:
        raise InputError(f"member counts the runs from 0, and must be under {MAX_MEMBERS:,}.")
    return number


class Member:
    """Making one describes its sweep, its condition and its data in the store."""

    def __init__(
        self, store: Store, sweep: str, condition: Condition, dataset: Dataset, number: int | None
    ) -> None:
        self._store, self._sweep, self._number = store, sweep, number
        self._id = condition.identity(dataset.id)
        if number is not None and store.ledger.holds_recorded(self._id, number):
            raise InputError(
                f"Member {number} of this run is in {store.files.where()} already. "
                "Give another member, or another name or config if the training has changed."
            )
        register_dataset(store, preparer := Preparer(dataset))
        score_examples(store, preparer)
        row = condition_row(condition, dataset.name, dataset.id)
        store.add("conditions", self._id, lambda: row)
        # Members may be numbered by their seeds, so the sweep asks for no particular count.
        asked = {"sweep": sweep, "condition": self._id, "members": 0}
        tables = list(condition.traits.records)
        store.add_sweep(sweep, [asked | {"analysis": DEFAULT_EXPERIMENT, "measurements": tables}])

    def commit(
        self,
        history: History,
        *,
        diverged: str,
        stopped: str,
        seconds: float,
        device: str,
        replica: dict[str, str],
    ) -> str:
        """Store it, unless the same network is there. Returns what to warn of, if anything.

        In a process group, `replica` has this process's `rank` and a digest of the `weights`.
        """
        tables, reasons = history.tables(self._id), {0: diverged} if diverged else {}
        kept = {} if diverged else tables
        results = BlockResults.of(self._id, [0], reasons, kept, seconds, provenance(device))
        (row,) = results.members
        hashes = fingerprint(kept)
        if diverged:  # The store knows a run by its tables, and this one keeps none.
            losses = str(tables["curves"]["loss"].to_pylist())
            hashes = {"losses": digest({"losses": losses})}
        elif stopped:
            row["reason"] = stopped
        row["fingerprint"] = hashes | replica
        number, repeated = self._store.ledger.add_recorded(results, self._number)
        if repeated:
            return (
                f"This run of {self._sweep} is identical to its member {number}, so it isn't "
                "stored again: copies would inflate LOC. Give each run a seed of its own."
            )
        if self._number not in (None, number):
            return f"Another run has stored member {self._number}, so this one is {number}."
        return ""
