"""The tables about one condition at a time: `loc`, `progress`, `counts` and `agreement`."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pcbias._store.schemas import Row
from pcbias.analysis._stats.interval import UNDEFINED, Interval
from pcbias.analysis._stats.loc import PAPERS_SIDE, networks_needed, rescale
from pcbias.analysis._tables.declaration import (
    CONDITION,
    MEMBERS,
    SPLIT,
    SWEEP,
    DerivedTable,
    column,
    interval,
    number,
    text,
    whole,
)
from pcbias.analysis._tables.derived.forecasts import FORECAST_COLUMNS, forecast_columns
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble
from pcbias.analysis._tables.members import REPEATED, agreement
from pcbias.analysis._tables.summary import Summary


def _loc_rows(ensemble: StoredEnsemble) -> Iterator[Row]:
    summary = ensemble.summary
    for split in summary.splits:
        forecast = forecast_columns(ensemble.store, ensemble.id, summary, split)
        yield _loc_row(summary, split) | forecast


def _loc_row(summary: Summary, split: str) -> Row:
    own = summary.splits[split]
    loc, fastest = own.loc, own.fastest

    def needed(r: float | None, target: float) -> int | None:
        return None if r is None or r < 1e-6 else networks_needed(r, loc.n_per_side, target)

    return {
        "split": split,
        "members": len(summary.members),
        "n_per_side": loc.n_per_side,
        "r": loc.interval,
        "r_10": rescale(loc, PAPERS_SIDE).interval,
        "r_note": loc.note,
        "n_fastest_per_side": fastest.n_per_side,
        "n_fastest_choosers": len(summary.members) - 2 * fastest.n_per_side,
        "r_fastest": fastest.interval,
        "r_fastest_note": fastest.note,
        "n_for_95": needed(loc.r, 0.95),
        "n_for_95_low": needed(loc.high, 0.95),
        "n_for_95_high": needed(loc.low, 0.95),
        "n_for_99": needed(loc.r, 0.99),
        "accuracy": own.accuracy[-1],
        "caveat": summary.caveat,
    }


LOC = DerivedTable(
    "loc",
    "condition and split",
    [
        CONDITION,
        SPLIT,
        MEMBERS,
        whole("n_per_side", "The networks in each of the two halves that r compares"),
        *interval("r", "LOC: Pearson's r between the mean accessibility of two disjoint halves"),
        *interval("r_10", "LOC with 10 networks in each half, as in the paper, by Spearman-Brown"),
        text("r_note", "Why r or its interval is undefined"),
        whole("n_fastest_per_side", "The networks in each of the groups that r_fastest compares"),
        whole("n_fastest_choosers", "The other networks, which choose the fastest examples"),
        *interval("r_fastest", "LOC on the 20% of examples that are learned fastest"),
        text("r_fastest_note", "Why r_fastest or its interval is undefined"),
        *interval("n_for_95", "The networks in each half that an LOC of 0.95 needs", whole),
        whole("n_for_99", "The networks in each half that an LOC of 0.99 needs"),
        number("accuracy", "The mean accuracy after the last epoch"),
        text("caveat", "weak, unstable or diverged, if training was too poor to be quoted"),
        *FORECAST_COLUMNS,
    ],
    per_condition=_loc_rows,
    metrics={
        "r": "{test_}loc",
        "r_low": "{test_}loc_low",
        "r_high": "{test_}loc_high",
        "r_fastest": "{test_}loc_fastest",
        "r_fastest_low": "{test_}loc_fastest_low",
        "r_fastest_high": "{test_}loc_fastest_high",
        "r_forecast": "{test_}loc_forecast",
        "n_per_side": "n_per_side",
        "n_for_95": "n_for_95",
    },
)


def _progress_rows(ensemble: StoredEnsemble) -> Iterator[Row]:
    summary = ensemble.summary
    for split, own in summary.splits.items():
        curves = zip(own.loss, own.accuracy, own.accuracy_half_width, strict=True)
        for epoch, (loss, accuracy, half) in enumerate(curves):
            row = {
                "split": split,
                "epoch": epoch,
                "loss": loss,
                "accuracy": Interval(accuracy, accuracy - half, accuracy + half),
                "r": own.so_far[epoch].interval if epoch in own.so_far else UNDEFINED,
            }
            if split == "train" and epoch in summary.bimodality:
                row["bimodality"], row["bimodality_null"] = (
                    None if math.isnan(value) else value for value in summary.bimodality[epoch]
                )
            yield row


PROGRESS = DerivedTable(
    "progress",
    "condition, split and epoch",
    [
        CONDITION,
        SPLIT,
        whole("epoch", "The epochs trained so far. 0 is the untrained networks"),
        *interval("accuracy", "The mean accuracy"),
        *interval("r", "LOC of accessibility up to this epoch, at up to 24 log-spaced epochs"),
        number("loss", "The mean loss"),
        number("bimodality", "Kurtosis − skewness² − 1 of TP-agreement, on the training split"),
        number("bimodality_null", "The bimodality of independent networks of the same accuracy"),
    ],
    per_condition=_progress_rows,
    metrics={"accuracy": "{split}_accuracy", "loss": "{split}_loss", "r": "{split}_loc_by_epoch"},
    step="epoch",
)


def counts(evidence: Evidence) -> dict[str, Row]:
    """Each condition's members by state."""
    study, inventory, found = evidence.study, evidence.inventory, {}
    for id, condition in study.conditions.items():
        asked = inventory.counts(study.rows[id])
        found[id] = {
            "condition": id,
            "members": len(inventory.measured(id, condition.part("model").records)),
            "diverged": len(inventory.in_state(id, "diverged")),
            "failed": asked["failed"],
            "missing": asked["missing"],
            REPEATED: len(inventory.in_state(id, REPEATED)),
        }
    return found


COUNTS = DerivedTable(
    "counts",
    "sweep and condition",
    [
        SWEEP,
        CONDITION,
        MEMBERS,
        whole("diverged", "The members whose training diverged"),
        whole("failed", "The members that the sweep asks for, and whose training raised an error"),
        whole("missing", "The members that the sweep asks for, and that are still to be trained"),
        whole(REPEATED, "The members that are copies of another, and are left out"),
    ],
    per_study=lambda evidence: counts(evidence).values(),
    metrics={"members": "members", "diverged": "diverged"},
)


def _agreement_rows(ensemble: StoredEnsemble) -> pa.Table:
    shares = agreement(ensemble.store, ensemble.id, ensemble.members, ensemble.condition)
    epoch, example = np.indices(shares.shape, np.int32).reshape(2, -1)
    return pa.table({"epoch": epoch, "example": example, "agreement": shares.ravel()})


AGREEMENT = DerivedTable(
    "agreement",
    "condition, epoch and training example",
    [
        CONDITION,
        column(pa.int32(), "epoch", "The epochs trained so far. 0 is the untrained networks"),
        column(pa.int32(), "example", "The example's position in the training split"),
        number("agreement", "TP-agreement: the share of the networks that get the example right"),
    ],
    per_condition=_agreement_rows,
    in_report=False,
)
