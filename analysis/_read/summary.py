"""Reduces one condition's members to its statistics, reading a few members at a time."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcbias._data.spectrum import log_spaced
from pcbias._measure.convergence import AlongPcs
from pcbias._spec.settings import Condition
from pcbias._store.ledger import Ledger
from pcbias._store.schemas import SPLITS, to_array
from pcbias.analysis._stats.interval import half_width
from pcbias.analysis._stats.loc import Estimate, fastest_loc, loc_between_halves

_MOST_EPOCHS = 24  # At which LOC so far is computed.


@dataclass(frozen=True)
class SplitSummary:
    loc: Estimate
    fastest: Estimate
    so_far: dict[int, Estimate]  # LOC of accessibility up to each of some epochs.
    # Means over members from epoch 0, and the half-width of the accuracy's 95% interval.
    loss: np.ndarray
    accuracy: np.ndarray
    accuracy_half_width: np.ndarray


@dataclass(frozen=True)
class Summary:
    members: list[int]
    splits: dict[str, SplitSummary]
    accessibility: np.ndarray  # The mean over members, on the training split.

    @property
    def train(self) -> SplitSummary:
        return self.splits["train"]


def summarise(ledger: Ledger, id: str, members: list[int], epochs: int) -> Summary:
    sampled = np.arange(1, epochs + 1)
    if epochs > _MOST_EPOCHS:
        sampled = log_spaced(epochs, _MOST_EPOCHS)
    counts: dict[str, list[np.ndarray]] = {split: [] for split in SPLITS}
    for table in ledger.read("predictions", id, members, ["member", "split", "correct"]):
        for split in pc.unique(table["split"]).to_pylist():
            correct = _by_member(table, split, "correct", epochs + 1)  # [members, epochs + 1, n]
            running = (np.cumsum(c[1:], axis=0, dtype=np.min_scalar_type(epochs)) for c in correct)
            counts[split] += [total[sampled - 1] for total in running]
    curves = pa.concat_tables(ledger.read("curves", id, members))

    splits = {}
    for split in (split for split in SPLITS if counts[split]):  # A recorded run may have no test.
        so_far = {
            int(epoch): loc_between_halves([member[i] for member in counts[split]])
            for i, epoch in enumerate(sampled)
        }
        accuracy = _by_member(curves, split, "accuracy", epochs + 1)
        splits[split] = SplitSummary(
            loc=so_far[epochs],
            fastest=fastest_loc([member[-1] for member in counts[split]]),
            so_far=so_far,
            loss=_by_member(curves, split, "loss", epochs + 1).mean(axis=0),
            accuracy=accuracy.mean(axis=0),
            accuracy_half_width=half_width(accuracy),
        )
    mean = np.mean([member[-1] for member in counts["train"]], axis=0) / epochs
    return Summary(members, splits, mean)


def read_accessibility(ledger: Ledger, id: str, members: list[int]) -> np.ndarray:
    """Scores [members, examples] on the training split."""
    tables = ledger.read("accessibility", id, members, ["member", "split", "accessibility"])
    scores = [to_array(t["accessibility"].filter(pc.equal(t["split"], "train"))) for t in tables]
    return np.concatenate(scores).reshape(len(members), -1)


def read_convergence(ledger: Ledger, id: str, members: list[int], condition: Condition) -> AlongPcs:
    return AlongPcs.of(ledger.read("convergence", id, members), condition)


def _by_member(table: pa.Table, split: str, column: str, records: int) -> np.ndarray:
    """A column's values on one split, as [members, records, ...]."""
    values = to_array(table[column].filter(pc.equal(table["split"], split)))
    return values.reshape(-1, records, *values.shape[1:])
