# moved: use derived_tables()["series"]
from typing import Any

from pcbias.analysis._tables.derived.series import SERIES
from pcbias.analysis._tables.evidence import Evidence


def measured_series(study: Any, store: Any, inventory: Any) -> Any:
    return SERIES.rows_of(Evidence(store, study, inventory))
