"""Reduces one condition's members to its statistics, in one pass over their predictions."""

import itertools
from collections import Counter
from dataclasses import dataclass

import numpy as np

from pcbias._conditions.condition import LEARNING_TABLES, Condition
from pcbias._conditions.user_code.code import short_name
from pcbias._data.spectrum import log_spaced
from pcbias._measurements.early_predictions import EARLY
from pcbias._store.inventory import Inventory
from pcbias._store.parcel import HasMembers
from pcbias._store.schemas import SPLITS
from pcbias.analysis._stats.agreement import bimodality, null_bimodality
from pcbias.analysis._stats.consistency import Answers, Curve
from pcbias.analysis._stats.groups import Groups
from pcbias.analysis._stats.health import DIVERGED, caveat, lost_too_many, share_a_start
from pcbias.analysis._stats.interval import UNDEFINED, Estimate, Interval, half_width
from pcbias.analysis._stats.loc import PAPERS_SIDE, fastest_of, loc_of, reliability, rescale
from pcbias.analysis._tables.members import (
    each_member,
    each_seen,
    early_answers,
    epoch_ends,
    read_curves,
    read_labels,
)

_MOST_EPOCHS = 24  # LOC so far and κ are computed at this many epochs at most.


@dataclass(frozen=True)
class SplitSummary:
    loc: Estimate
    fastest: Estimate
    so_far: dict[int, Estimate]  # By epoch: LOC of accessibility up to that epoch.
    # Means over members from epoch 0, and the half-width of the accuracy's 95% interval.
    loss: np.ndarray
    accuracy: np.ndarray
    accuracy_half_width: np.ndarray


@dataclass(frozen=True)
class Summary:
    members: list[int]
    splits: dict[str, SplitSummary]
    accessibility: np.ndarray  # By training example: the mean over members that saw it, or NaN.
    caveat: str | None  # Why its LOC shouldn't be quoted, if there is a reason.
    shared_start: bool  # Though the condition doesn't ask for that.
    bimodality: dict[int, tuple[float, float]]  # By epoch: that of TP-agreement, and its null.
    consistency: Curve | None  # It needs two members.

    @property
    def train(self) -> SplitSummary:
        return self.splits["train"]

    @property
    def loc_10(self) -> Estimate:
        """LOC on the training split, at the paper's size."""
        return rescale(self.train.loc, PAPERS_SIDE)

    @property
    def test_accuracy(self) -> Interval:
        """After the last epoch."""
        if not (test := self.splits.get("test")):
            return UNDEFINED
        mean, half = test.accuracy[-1], test.accuracy_half_width[-1]
        return Interval(mean, mean - half, mean + half)

    @property
    def reliability(self) -> float:
        return reliability(self.train.loc, len(self.members))


def summarise(store: HasMembers, inventory: Inventory, id: str, condition: Condition) -> Summary:
    members = inventory.measured(id, LEARNING_TABLES)
    steps = epoch_ends(store, id, members)
    epochs = len(steps) - 1
    sampled = np.arange(1, epochs + 1)
    if epochs > _MOST_EPOCHS:
        sampled = log_spaced(epochs, _MOST_EPOCHS)
    counts: dict[str, Groups] = {}  # By split: correct answers so far, as [sampled epochs, n].
    places: Counter[str] = Counter()
    # Sums over members on the training split.
    total, seen_by, right = np.zeros((), np.int64), np.zeros((), np.int64), np.zeros(())
    masks = each_seen(store, id, members) if condition.leaves_out else itertools.repeat(None)
    early = early_answers(store, id, members, _early_tables(inventory, id, members))
    answers = Answers(len(members))
    ends = {(epoch, steps[epoch]): epoch for epoch in [0, *sampled.tolist()]}
    for split, member in each_member(store, "predictions", id, members, ["correct"]):
        seen = next(masks) if split == "train" else None
        correct = member["correct"] if seen is None else member["correct"] & seen  # [epochs + 1, n]
        running = _running_counts(correct, sampled, np.min_scalar_type(epochs))
        if split not in counts:
            counts[split] = Groups.empty(len(members), running.shape, epochs, seen is not None)
        counts[split].add(places[split], running, seen)
        places[split] += 1
        if split == "train":
            total, right = total + running[-1], right + correct[[0, *sampled]]
            seen_by = seen_by + (1 if seen is None else seen)
            records = next(early) | {moment: correct[epoch] for moment, epoch in ends.items()}
            answers.add(np.array([records[moment] for moment in sorted(records)]), seen)

    curves = read_curves(store, id, members)
    splits = {
        split: _of_split(counts[split], sampled, *curves[split])
        for split in SPLITS
        if split in counts  # A recorded run may have no test split.
    }
    loss, accuracy = curves["train"]
    shares, labels = right / np.maximum(seen_by, 1), read_labels(store, id, members)
    guess_loss, used = (
        loss_of_a_guess(condition, loss, labels),
        np.broadcast_to(seen_by > 0, len(labels)),
    )
    why = caveat(loss, accuracy, shares[:, used], labels := labels[used], guess_loss)
    if lost_too_many(len(members), len(inventory.in_state(id, "diverged"))):
        why = DIVERGED
    at_epochs, at_steps = zip(*sorted(records), strict=True)
    guess = np.bincount(labels).max() / len(labels)
    curve = answers.curve(at_epochs, at_steps, guess) if len(members) > 1 else None
    mean = total / (np.where(seen_by, seen_by, np.nan) * epochs)
    # The null can't match examples that have differing numbers of networks.
    compared = sampled if len(members) > 1 and np.all(seen_by == len(members)) else ()
    two_modes = {
        int(epoch): (bimodality(right[i]), null_bimodality(accuracy[:, epoch]))
        for i, epoch in enumerate(compared, 1)
    }
    shared_start = condition.vary != "order" and share_a_start(loss, accuracy)
    return Summary(members, splits, mean, why, shared_start, two_modes, curve)


def _early_tables(inventory: Inventory, id: str, members: list[int]) -> list[str]:
    """Those that all the members have, at any cadence. An earlier release's members have none."""
    first, *rest = (set(inventory.members[id][member]["measurements"]) for member in members)
    return sorted(table for table in first.intersection(*rest) if short_name(table) == EARLY)


def loss_of_a_guess(condition: Condition, loss: np.ndarray, labels: np.ndarray) -> float:
    """The loss of logits that are all zero, given curves [members, epochs + 1] and the labels.

    A store has no code for a user's loss, so there the untrained networks' loss stands in.
    """
    exact = condition.part("loss").at_zero(max(int(labels.max()) + 1, 2))
    return float(np.median(loss[:, 0])) if exact is None else exact


def _of_split(
    counts: Groups, sampled: np.ndarray, loss: np.ndarray, accuracy: np.ndarray
) -> SplitSummary:
    so_far = {int(epoch): loc_of(counts[i]) for i, epoch in enumerate(sampled)}
    return SplitSummary(
        loc=so_far[int(sampled[-1])],
        fastest=fastest_of(counts[-1]),
        so_far=so_far,
        loss=loss.mean(axis=0),
        accuracy=accuracy.mean(axis=0),
        accuracy_half_width=half_width(accuracy),
    )


def _running_counts(correct: np.ndarray, epochs: np.ndarray, kind: np.dtype) -> np.ndarray:
    """From [epochs + 1, n], the correct answers from epoch 1 to each of these epochs."""
    counts = np.zeros((len(epochs) + 1, correct.shape[1]), kind)
    for i, (start, stop) in enumerate(itertools.pairwise([0, *epochs]), 1):
        counts[i] = counts[i - 1] + correct[start + 1 : stop + 1].sum(axis=0, dtype=kind)
    return counts[1:]
