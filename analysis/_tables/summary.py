"""Reduces one condition's members to its statistics, reading a few members at a time."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcbias._conditions.settings import Condition
from pcbias._data.spectrum import log_spaced
from pcbias._measurements.convergence import AlongPcs
from pcbias._store.ledger import Ledger
from pcbias._store.schemas import SPLITS, to_array
from pcbias.analysis._stats.agreement import bimodality, null_bimodality
from pcbias.analysis._stats.groups import Groups, mean_of_seen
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
    bimodality: dict[int, tuple[float, float]]  # Of TP-agreement, and its null, at some epochs.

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
    total, seen_by, right, done = np.zeros((), np.int64), np.zeros((), np.int64), np.zeros(()), 0
    masks = each_seen(ledger, id, members) if condition.holdout else itertools.repeat(None)
    for table in ledger.read("predictions", id, members, ["member", "split", "correct"]):
        for split in pc.unique(table["split"]).to_pylist():
            correct = _by_member(table, split, "correct", epochs + 1)  # [members, epochs + 1, n]
            if split not in counts:
                partial = split == "train" and bool(condition.holdout)
                shape = len(sampled), correct.shape[2]
                counts[split] = Groups.empty(len(members), shape, epochs, partial)
            for place, own in enumerate(correct, done):
                seen = next(masks) if split == "train" else None
                own = own if seen is None else own & seen
                running = _running_counts(own, sampled, np.min_scalar_type(epochs))
                counts[split].add(place, running, seen)
                if split == "train":
                    total, right = total + running[-1], right + own[[0, *sampled]]
                    seen_by = seen_by + (1 if seen is None else seen)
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
    shares, labels = right / np.maximum(seen_by, 1), read_labels(ledger, id, members)
    why = caveat(*curves["train"], shares, labels, condition.loss)
    mean = mean_of_seen(total[None] / (np.where(seen_by, seen_by, np.nan) * epochs))
    # Under `holdout` the examples have differing numbers of networks, which the null can't match.
    compared = sampled if len(members) > 1 and not condition.holdout else ()
    two_modes = {
        int(epoch): (bimodality(right[i]), null_bimodality(curves["train"][1][:, epoch]))
        for i, epoch in enumerate(compared, 1)
    }
    return Summary(members, splits, mean, why, share_a_start(*curves["train"]), two_modes)


def _running_counts(correct: np.ndarray, epochs: np.ndarray, kind: np.dtype) -> np.ndarray:
    """From [epochs + 1, n], the correct answers from epoch 1 to each of these."""
    counts = np.zeros((len(epochs) + 1, correct.shape[1]), kind)
    for i, (start, stop) in enumerate(itertools.pairwise([0, *epochs]), 1):
        counts[i] = counts[i - 1] + correct[start + 1 : stop + 1].sum(axis=0, dtype=kind)
    return counts[1:]


def each_seen(ledger: Ledger, id: str, members: list[int]) -> Iterator[np.ndarray]:
    """Whether each member trained on each example."""
    return (~np.isnan(scores) for scores in each_accessibility(ledger, id, members))


def agreement(ledger: Ledger, id: str, members: list[int], condition: Condition) -> np.ndarray:
    """TP-agreement [epochs + 1, n] on the training split, among the members that saw an example."""
    right, seen_by, masks = np.zeros((), np.int32), np.zeros(()), each_seen(ledger, id, members)
    for table in ledger.read("predictions", id, members, ["member", "split", "correct"]):
        for own in _by_member(table, "train", "correct", condition.epochs + 1):
            seen = next(masks) if condition.holdout else np.True_
            right, seen_by = right + (own & seen), seen_by + seen
    return right / np.where(seen_by, seen_by, np.nan)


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
    """Each member's scores on the training split. Those that it was never shown are NaN."""
    for table in ledger.read("accessibility", id, members, ["member", "split", "accessibility"]):
        scores = to_array(table["accessibility"].filter(pc.equal(table["split"], "train")))
        yield from scores.reshape(len(pc.unique(table["member"])), -1)


def read_accessibility(ledger: Ledger, id: str, members: list[int]) -> np.ndarray:
    """Scores [members, examples] on the training split."""
    return np.array(list(each_accessibility(ledger, id, members)))


def grouped_accessibility(ledger: Ledger, id: str, members: list[int]) -> Groups:
    """The same in bounded memory, however many the members are."""
    scores = each_accessibility(ledger, id, members)
    partial = bool(np.isnan(first := next(scores)).any())
    groups = Groups.empty(len(members), first.shape, partial=partial)
    for place, own in enumerate(itertools.chain([first], scores)):
        groups.add(place, own, ~np.isnan(own) if partial else None)
    return groups


def read_convergence(ledger: Ledger, id: str, members: list[int], condition: Condition) -> AlongPcs:
    return AlongPcs.of(ledger.read("convergence", id, members), condition)


def _by_member(table: pa.Table, split: str, column: str, records: int) -> np.ndarray:
    """A column's values on one split, as [members, records, ...]."""
    values = to_array(table[column].filter(pc.equal(table["split"], split)))
    return values.reshape(-1, records, *values.shape[1:])
