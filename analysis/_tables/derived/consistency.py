"""The table `consistency`: each condition's κ, record by record."""

from collections.abc import Iterator

from pcbias._store.schemas import Row
from pcbias.analysis._tables.declaration import (
    CONDITION,
    MEMBERS,
    DerivedTable,
    interval,
    number,
    whole,
)
from pcbias.analysis._tables.derived.forecasts import kappa_forecast
from pcbias.analysis._tables.evidence import StoredEnsemble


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
