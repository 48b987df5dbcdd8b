"""The tables of κ: `consistency`, record by record, and `matched_kappa`, at one accuracy."""

from collections.abc import Iterator

from pcbias._store.schemas import Row
from pcbias.analysis._stats.consistency import middle_accuracy
from pcbias.analysis._tables.declaration import (
    CONDITION,
    MEMBERS,
    SWEEP,
    DerivedTable,
    interval,
    number,
    whole,
)
from pcbias.analysis._tables.derived.forecasts import kappa_forecast
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble, once


def _rows(ensemble: StoredEnsemble) -> Iterator[Row]:
    if curve := ensemble.summary.consistency:
        forecast = kappa_forecast(ensemble.store, ensemble.id, curve.accuracy)
        for i, kappa in enumerate(curve.kappa):
            yield {
                "epoch": curve.epochs[i],
                "step": curve.steps[i],
                "members": len(ensemble.members),
                "accuracy": curve.accuracy[i],
                "kappa": kappa,
                "kappa_forecast": forecast[i],
            }


CONSISTENCY = DerivedTable(
    "consistency",
    "condition and recorded step",
    [
        CONDITION,
        whole("epoch", "The epoch that the step belongs to. 0 is the untrained networks"),
        whole("step", "The steps taken so far. A recorded loop has only epochs"),
        MEMBERS,
        number("accuracy", "The mean accuracy on the training split"),
        *interval("kappa", "Error consistency: Cohen's κ of two members' answers, over all pairs"),
        number("kappa_forecast", "The κ that was forecast without training, at this accuracy"),
    ],
    per_condition=_rows,
)


@once
def matched_accuracy(evidence: Evidence) -> float | None:
    """The accuracy at which the study's conditions are set side by side."""
    curves = [(s.consistency, s.caveat) for s in evidence.summaries.values() if s.consistency]
    sound = [curve for curve, caveat in curves if not caveat]
    return middle_accuracy(sound or [curve for curve, _ in curves])


def _matched_rows(evidence: Evidence) -> Iterator[Row]:
    accuracy = matched_accuracy(evidence)
    for id, summary in evidence.summaries.items():
        if accuracy is not None and (curve := summary.consistency):
            yield {"condition": id, "accuracy": accuracy, "kappa": curve.at(accuracy)}


MATCHED_KAPPA = DerivedTable(
    "matched_kappa",
    "sweep and condition",
    [
        SWEEP,
        CONDITION,
        number("accuracy", "A training accuracy in the middle of the sweep's curves on this data"),
        *interval("kappa", "κ at that accuracy, between two records. Null if it isn't reached"),
    ],
    per_study=_matched_rows,
    pools_conditions=True,
    metrics={key: key for key in ("kappa", "kappa_low", "kappa_high")} | {"accuracy": "kappa_at"},
)
