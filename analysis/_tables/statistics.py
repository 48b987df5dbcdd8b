# moved: use the declarations in derived/
from types import SimpleNamespace
from typing import Any

from pcbias.analysis._tables.declaration import _flat
from pcbias.analysis._tables.derived import comparisons, conditions


class Statistics:
    def __init__(self, evidence: Any) -> None:
        self.evidence, self.study, self.summaries = evidence, evidence.study, evidence.summaries
        self.effects, self.correlations = (
            comparisons.effects(evidence),
            comparisons.correlations(evidence),
        )
        self.counts = {row["condition"]: row for row in conditions.COUNTS.rows_of(evidence)}


def count_row(study: Any, id: str, inventory: Any) -> Any:
    evidence: Any = SimpleNamespace(study=study.only([id]), inventory=inventory)
    return conditions.counts(evidence)[id] | {"sweep": study.sweep}


def loc_row(id: str, summary: Any, split: str) -> Any:
    return _flat(conditions._loc_row(summary, split)) | {"condition": id}


def progress_rows(id: str, summary: Any) -> Any:
    ensemble: Any = SimpleNamespace(summary=summary)
    return [_flat(row) | {"condition": id} for row in conditions._progress_rows(ensemble)]


def effect_row(sweep: str, effect: Any) -> Any:
    evidence: Any = SimpleNamespace(_computed={vars(comparisons.effects)["__wrapped__"]: [effect]})
    return _flat(next(comparisons._effect_rows(evidence))) | {"sweep": sweep}


def correlation_rows(found: Any) -> Any:
    return comparisons.CORRELATIONS.rows_of(found.evidence)


def columns(name: str, estimate: Any) -> Any:
    return _flat({name: estimate.interval, f"{name}_note": estimate.note})
