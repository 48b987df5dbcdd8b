"""Per-example scores, each a mean over members: `example_scores` and `score_correlations`.

docs/reference/scores.md gives their sources in the literature.
"""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcbias._base.environment import location_or_default
from pcbias._base.errors import InputError
from pcbias._conditions.condition import LEARNING_TABLES
from pcbias._store.parcel import HasMembers
from pcbias._store.schemas import GROUP, SPLITS, Row, stacked, to_array, widened
from pcbias._store.store import Store
from pcbias._theory.example_scores import NEIGHBOUR_COUNTS, NEIGHBOURS
from pcbias.analysis._stats.groups import Moments
from pcbias.analysis._stats.interval import pearson, ranks
from pcbias.analysis._stats.wrong_labels import Judgement
from pcbias.analysis._tables.declaration import (
    CONDITION,
    DATASET,
    MEMBERS,
    SPLIT,
    DerivedTable,
    column,
    number,
    text,
    whole,
)
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble, once
from pcbias.analysis._tables.members import each_member, without_repeats
from pcbias.analysis._tables.selection import Scope, latest_run

if TYPE_CHECKING:
    import pandas as pd

FROM_TRAINING = {
    "accessibility": "The share of epochs in which the example is classified correctly",
    "learned_epoch": "The first epoch from which it stays correct, or epochs + 1 if it ends wrong",
    "forgetting": "How often it goes from correct to wrong, or epochs if it is never correct",
    "confidence": "The mean over epochs of its label's probability",
    "variability": "The standard deviation over epochs of its label's probability",
    "aum": "The mean over epochs of its label's logit minus the largest other logit",
    "el2n": "The distance from its probabilities to its one-hot label, a tenth into training",
}
FROM_HELD_OUT = {
    "held_out_accuracy": "The share of the members that never saw it that get it right",
    "held_out_confidence": "The probability of its label in the members that never saw it",
    "memorisation": "The accuracy of the members that saw it, minus held_out_accuracy",
}
FROM_DATA = ("critical_pc", "stable_pc", "discriminability")
# The scores that the table `accessibility` has for each member, and their columns there.
_STORED = {"aum": "margin"} | {n: n for n in ("accessibility", "confidence", "variability", "el2n")}


def _with_errors(meanings: dict[str, str]) -> Iterator[pa.Field]:
    for name, meaning in meanings.items():
        yield number(name, meaning)
        yield number(f"{name}_se", f"The standard error of {name} over members")


_COMMON = [
    CONDITION,
    SPLIT,
    column(pa.int32(), "example", "The example's position in its split"),
    text("name", "Its file or row in the source"),
    column(pa.int32(), "label", "The number of the class that it was trained on"),
    text("class_name", "The name of the class that it was trained on"),
    text("source_class", "Its class in the source"),
    DATASET,
    text("model", "The condition's model"),
    MEMBERS,
    *_with_errors(FROM_TRAINING),
    number("learned", "The share of members in which it ends correct"),
    column(pa.int32(), "critical_pc", "The fewest top PCs on which least squares gets it right"),
    column(pa.int32(), "stable_pc", "The fewest top PCs from which least squares stays right"),
    number("discriminability", "The share of its nearest training examples that have its label"),
]
_HELD_OUT = [
    *_with_errors(FROM_HELD_OUT),
    text("suggested_class", "The class that the members that never saw it vote for"),
    number("suggested_confidence", "Their mean probability of the class that each predicts"),
    column(pa.bool_(), "flagged", "Whether its label is probably wrong"),
]
_TEXT = text("text", "The example's text, if the data are encoded texts")


def _score_rows(ensemble: StoredEnsemble) -> pa.Table | list[Row]:
    row = ensemble.study.rows[ensemble.id]
    if not ensemble.evidence.inventory.has_examples(row):
        return []
    return stacked(list(condition_scores(ensemble.store, row, ensemble.members).values()))


EXAMPLE_SCORES = DerivedTable(
    "example_scores",
    "condition and example",
    [*_COMMON, *_HELD_OUT, _TEXT, GROUP],
    per_condition=_score_rows,
    in_report=False,
)


def scores(
    store: str | os.PathLike[str] | None = None,
    *,
    sweep: str | None = None,
    neighbours: int = NEIGHBOURS,
) -> "pd.DataFrame":
    """A row for each condition and example of a store, as `pcbias scores` writes them.

    `sweep` keeps the conditions that its latest run asked for.
    """
    opened = Store(location_or_default(store))
    scope = None if sweep is None else latest_run(opened, sweep)
    return pa.concat_tables(all_scores(opened, scope, neighbours)).to_pandas()


def all_scores(store: Store, scope: Scope | None, neighbours: int) -> Iterator[pa.Table]:
    """A table for each condition and split, without the columns that apply to no condition."""
    if neighbours not in range(1, max(NEIGHBOUR_COUNTS) + 1):
        raise InputError(
            f"neighbours must be from 1 to {max(NEIGHBOUR_COUNTS)}, not {neighbours!r}."
        )
    within = None if scope is None else {id for own in scope.values() for id in own}
    inventory = store.inventory(thorough=True, within=within)
    store.warn_of_losses(inventory)
    conditions = {id: row for id, row in store.conditions().items() if inventory.has_examples(row)}
    if scope is not None:
        ids = (id for own in scope.values() for id in own)
        conditions = {id: conditions[id] for id in ids if id in conditions}
    inventory = without_repeats(store, inventory, conditions)
    usable = {
        id: members for id in conditions if (members := inventory.measured(id, LEARNING_TABLES))
    }
    if not usable:
        raise InputError(
            f"No classifier in {store.location} has finished training, so there are no "
            "scores. `pcbias status` shows what it holds."
        )
    rows = [conditions[id] for id in usable]
    held_out = any(row.get("holdout") for row in rows)
    data_ids = {row["data_id"] for row in rows}
    texts, groups = (any(store.has(t, id) for id in data_ids) for t in ("texts", "groups"))
    schema = pa.schema(_COMMON + _HELD_OUT * held_out + [_TEXT] * texts + [GROUP] * groups)
    return (
        widened(table, schema)
        for id, members in usable.items()
        for table in condition_scores(store, conditions[id], members, int(neighbours)).values()
    )


def condition_scores(
    store: Store, condition: Row, members: list[int], neighbours: int = NEIGHBOURS
) -> dict[str, pa.Table]:
    """One condition's scores, by split."""
    id, data_id = condition["condition"], condition["data_id"]
    labels, moments = _from_training(store, id, members, SPLITS)
    columns = ["split", "example", "name", "class_name", *FROM_DATA[:2], "neighbours_agree"]
    examples = store.table("examples", data_id, columns)
    classes = store.table("datasets", data_id)["classes"][0].values
    tables = {}
    for split, label in labels.items():
        own, trained = examples.filter(pc.equal(examples["split"], split)), moments[split]
        found = {
            "condition": pa.repeat(id, len(own)),
            **{key: own[key] for key in ("split", "example", "name")},
            "label": label,
            "class_name": classes.take(label),
            "source_class": own["class_name"],
            **{key: pa.repeat(str(condition[key]), len(own)) for key in ("dataset", "model")},
            "members": pa.repeat(len(members), len(own)),
        }
        for name in FROM_TRAINING:
            found |= _mean_and_error(name, trained[name].mean, trained[name].error)
        found["learned"] = _nullable(trained["learned"].mean)
        found |= {key: own[key] for key in FROM_DATA[:2]}
        found["discriminability"] = _discriminability(own["neighbours_agree"], neighbours)
        if condition.get("holdout"):
            learned = trained["learned"] if split == "train" else None
            found |= _from_held_out(store, id, members, split, label, classes, learned)
        for table, key in (("texts", "text"), ("groups", "group")):
            if store.has(table, data_id):
                rows = store.table(table, data_id)
                found[key] = rows[key].filter(pc.equal(rows["split"], split))
        tables[split] = pa.table(found)
    return _with_flags(tables, condition) if condition.get("holdout") else tables


def member_scores(
    store: HasMembers, id: str, members: list[int], classes: int, holdout: bool
) -> dict[str, np.ndarray]:
    """`label`, and the scores that come from the members alone. The training split is first."""
    labels, moments = _from_training(store, id, members, SPLITS)
    splits = []
    for split in (split for split in SPLITS if split in labels):
        found = {name: moments[split][name].mean for name in FROM_TRAINING}
        if holdout:
            learned = moments[split]["learned"] if split == "train" else None
            numbers = pa.array(range(classes))
            unseen = _from_held_out(store, id, members, split, labels[split], numbers, learned)
            found |= {name: unseen[name].to_numpy(zero_copy_only=False) for name in FROM_HELD_OUT}
        splits.append(found | {"label": labels[split]})
    return {name: np.concatenate([each[name] for each in splits]) for name in splits[0]}


def _from_training(
    store: HasMembers, id: str, members: list[int], splits: Sequence[str]
) -> tuple[dict[str, np.ndarray], dict[str, dict[str, Moments]]]:
    """By split: the labels, and each score over the members that trained on an example."""
    labels = {}
    moments: dict[str, dict[str, Moments]] = defaultdict(dict)
    columns = ["label", *_STORED.values()]
    stored = each_member(store, "accessibility", id, members, columns, splits)
    answers = each_member(store, "predictions", id, members, ["correct"], splits)
    for (split, member), (_, predictions) in zip(stored, answers, strict=True):
        labels[split], unseen = member["label"], np.isnan(member["accessibility"])
        found = {name: member[key] for name, key in _STORED.items()}
        for name, values in (found | _from_predictions(predictions["correct"][1:])).items():
            if name not in moments[split]:
                moments[split][name] = Moments(len(values))
            moments[split][name].add(np.where(unseen, np.nan, values))
    return labels, moments


def _from_predictions(correct: np.ndarray) -> dict[str, np.ndarray]:
    """One member's scores from [epochs, examples], starting at epoch 1."""
    streak = np.logical_and.accumulate(correct[::-1], axis=0).sum(axis=0)
    events = (correct[:-1] & ~correct[1:]).sum(axis=0)
    return {
        "learned_epoch": len(correct) + 1 - streak,
        # What is never learned ranks as the most forgotten, as in Toneva et al. (2019).
        "forgetting": np.where(correct.any(axis=0), events, len(correct)),
        "learned": correct[-1],
    }


def _from_held_out(
    store: HasMembers,
    id: str,
    members: list[int],
    split: str,
    labels: np.ndarray,
    classes: pa.Array,
    learned: Moments | None,
) -> dict[str, pa.Array]:
    """The scores from the members that never saw an example.

    `learned` is the final accuracy on each example of the members that did see it.
    """
    n = len(labels)
    accuracy, confidence, top = Moments(n), Moments(n), Moments(n)
    votes = np.zeros((n, len(classes)), np.float32)
    columns = ["member", "example", "confidence", "predicted", "predicted_confidence"]
    for table in store.read_members("held_out", id, members, [*columns, "split"]):
        table = table.filter(pc.equal(table["split"], split))
        member, example, own, predicted, most = (to_array(table[key]) for key in columns)
        np.add.at(votes, (example, predicted), most)
        for rows in (member == each for each in np.unique(member)):
            values = np.full((3, n), np.nan)
            values[:, example[rows]] = (predicted == labels[example])[rows], own[rows], most[rows]
            for moments, each in zip((accuracy, confidence, top), values, strict=True):
                moments.add(each)
    suggested, unknown = votes.argmax(axis=1), np.isnan(accuracy.mean)
    seen, error = (learned.mean, learned.error) if learned else np.full((2, n), np.nan)
    return {
        **_mean_and_error("held_out_accuracy", accuracy.mean, accuracy.error),
        **_mean_and_error("held_out_confidence", confidence.mean, confidence.error),
        **_mean_and_error("memorisation", seen - accuracy.mean, np.hypot(error, accuracy.error)),
        "suggested_class": classes.take(pa.array(suggested, mask=unknown)),
        "suggested_confidence": pa.array(top.mean, mask=unknown),
    }


def _with_flags(splits: dict[str, pa.Table], condition: Row) -> dict[str, pa.Table]:
    """Add `flagged` to each split's scores. The rule looks at both splits together."""
    both = stacked(list(splits.values()))
    known, flags = to_array(pc.is_valid(both["suggested_class"])), np.zeros(len(both), bool)
    flags[known] = Judgement(both.filter(known), bool(condition.get("balance"))).flags()
    flagged = pa.array(flags, mask=~known)
    return {
        split: table.append_column("flagged", flagged.filter(pc.equal(both["split"], split)))
        for split, table in splits.items()
    }


def _discriminability(agree: pa.ChunkedArray, neighbours: int) -> pa.Array:
    if agree.null_count:  # The neighbour search was left out.
        return pa.nulls(len(agree), pa.float64())
    return pa.array(to_array(agree)[:, :neighbours].mean(axis=1))


def _mean_and_error(name: str, mean: np.ndarray, error: np.ndarray) -> dict[str, pa.Array]:
    return {name: _nullable(mean), f"{name}_se": _nullable(error)}


def _nullable(values: np.ndarray) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))


@once
def central_scores(evidence: Evidence) -> tuple[str, pa.Table] | None:
    """The id and training scores of the central condition of the sweep's latest run."""
    study, summaries = evidence.study, evidence.summaries
    if not summaries:
        return None
    latest = [id for id in summaries if study.rows[id]["latest"]]
    sound = [id for id in latest if not summaries[id].caveat]
    id = study.focus(sound or latest or list(summaries))[0]
    return id, condition_scores(evidence.store, study.rows[id], summaries[id].members)["train"]


def score_correlations(scores: pa.Table) -> list[Row]:
    """Spearman's correlation of each two scores, over the examples that have both."""
    names = [*FROM_TRAINING, *FROM_DATA]
    columns, rows = {name: scores[name].to_numpy().astype(float) for name in names}, []
    for a, b in itertools.permutations(names, 2):
        both = ~np.isnan(columns[a] + columns[b])
        if a < b and not np.isnan(r := pearson(ranks(columns[a][both]), ranks(columns[b][both]))):
            rows.append({"score_a": a, "score_b": b, "examples": int(both.sum()), "r": r})
    return rows


def _correlation_rows(evidence: Evidence) -> list[Row]:
    study = evidence.study
    described = all(map(evidence.inventory.has_examples, study.rows.values()))
    if not study.shows_loc or not (described and (found := central_scores(evidence))):
        return []
    return [{"condition": found[0], **row} for row in score_correlations(found[1])]


SCORE_CORRELATIONS = DerivedTable(
    "score_correlations",
    "LOC sweep's central condition and two scores",
    [
        CONDITION,
        text("score_a", "The first score's column in example_scores"),
        text("score_b", "The second score's column in example_scores"),
        whole("examples", "The training examples that have both scores"),
        number("r", "Spearman's correlation of the two scores"),
    ],
    per_study=_correlation_rows,
)
