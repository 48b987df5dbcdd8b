# moved: use derived_tables()["series"]
from types import SimpleNamespace
from typing import Any

from pcbias.analysis._tables.derived.series import SERIES
from pcbias.analysis._tables.evidence import Evidence


def measured_series(study: Any, ledger: Any, inventory: Any) -> Any:
    store: Any = SimpleNamespace(ledger=ledger)
    return SERIES.rows_of(Evidence(store, study, inventory))
