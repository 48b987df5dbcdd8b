"""Reduces one condition's members to its statistics, reading a few members at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcbias._data.spectrum import log_spaced
from pcbias._measure.convergence import AlongPcs
from pcbias._spec.settings import Condition
from pcbias._store.ledger import Ledger
from pcbias._store.schemas import SPLITS, to_array
from pcbias.analysis._stats.groups import Groups
from pcbias.analysis._stats.health import caveat, share_a_start
from pcbias.analysis._stats.interval import half_width
from pcbias.analysis._stats.loc import Estimate, fastest_of, loc_of, reliability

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
    caveat: str | None  # Why its LOC shouldn't be quoted, if there is a reason.
    shared_start: bool

    @property
    def train(self) -> SplitSummary:
        return self.splits["train"]

    @property
    def reliability(self) -> float:
        return reliability(self.train.loc, len(self.members))


def summarise(ledger: Ledger, id: str, members: list[int], condition: Condition) -> Summary:
    epochs = condition.epochs
    sampled = np.arange(1, epochs + 1)
    if epochs > _MOST_EPOCHS:
        sampled = log_spaced(epochs, _MOST_EPOCHS)
    counts: dict[str, Groups] = {}  # Of correct answers so far, as [sampled epochs, n].
    total, done = np.zeros((), np.int64), 0
    for table in ledger.read("predictions", id, members, ["member", "split", "correct"]):
        for split in pc.unique(table["split"]).to_pylist():
            correct = _by_member(table, split, "correct", epochs + 1)  # [members, epochs + 1, n]
            if split not in counts:
                counts[split] = Groups.empty(len(members), (len(sampled), correct.shape[2]), epochs)
            for place, own in enumerate(correct, done):
                running = np.cumsum(own[1:], axis=0, dtype=np.min_scalar_type(epochs))
                counts[split].add(place, running[sampled - 1])
                total = total + running[-1] if split == "train" else total
        done += len(correct)
    curves = read_curves(ledger, id, members, epochs)

    splits = {}
    for split in (split for split in SPLITS if split in counts):  # A recorded run may have no test.
        so_far = {int(epoch): loc_of(counts[split][i]) for i, epoch in enumerate(sampled)}
        loss, accuracy = curves[split]
        splits[split] = SplitSummary(
            loc=so_far[epochs],
            fastest=fastest_of(counts[split][-1]),
            so_far=so_far,
            loss=loss.mean(axis=0),
            accuracy=accuracy.mean(axis=0),
            accuracy_half_width=half_width(accuracy),
        )
    why = caveat(*curves["train"], read_labels(ledger, id, members), condition.loss)
    mean = total / (len(members) * epochs)
    return Summary(members, splits, mean, why, share_a_start(*curves["train"]))


def read_curves(
    ledger: Ledger, id: str, members: list[int], epochs: int
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each split's loss and accuracy, as [members, epochs + 1]."""
    table = pa.concat_tables(
        ledger.read("curves", id, members, ["member", "split", "loss", "accuracy"])
    )
    return {
        split: (
            _by_member(table, split, "loss", epochs + 1),
            _by_member(table, split, "accuracy", epochs + 1),
        )
        for split in pc.unique(table["split"]).to_pylist()
    }


def read_labels(ledger: Ledger, id: str, members: list[int]) -> np.ndarray:
    """Those that the condition trained on."""
    (table,) = ledger.read("accessibility", id, members[:1], ["member", "split", "label"])
    return to_array(table["label"].filter(pc.equal(table["split"], "train")))


def each_accessibility(ledger: Ledger, id: str, members: list[int]) -> Iterator[np.ndarray]:
    """Each member's scores on the training split."""
    for table in ledger.read("accessibility", id, members, ["member", "split", "accessibility"]):
        scores = to_array(table["accessibility"].filter(pc.equal(table["split"], "train")))
        yield from scores.reshape(len(pc.unique(table["member"])), -1)


def read_accessibility(ledger: Ledger, id: str, members: list[int]) -> np.ndarray:
    """Scores [members, examples] on the training split."""
    return np.array(list(each_accessibility(ledger, id, members)))


def grouped_accessibility(ledger: Ledger, id: str, members: list[int]) -> Groups:
    """The same in bounded memory, however many the members are."""
    scores = each_accessibility(ledger, id, members)
    groups = Groups.empty(len(members), (first := next(scores)).shape)
    for place, own in enumerate(itertools.chain([first], scores)):
        groups.add(place, own)
    return groups


def read_convergence(ledger: Ledger, id: str, members: list[int], condition: Condition) -> AlongPcs:
    return AlongPcs.of(ledger.read("convergence", id, members), condition)


def _by_member(table: pa.Table, split: str, column: str, records: int) -> np.ndarray:
    """A column's values on one split, as [members, records, ...]."""
    values = to_array(table[column].filter(pc.equal(table["split"], split)))
    return values.reshape(-1, records, *values.shape[1:])
