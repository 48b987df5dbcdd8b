"""What an experiment's script can give the report, besides its verdicts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from pcbias._store.ledger import Row
from pcbias.analysis._claims.claim import Result


@dataclass(frozen=True)
class Picture:
    """A figure that is drawn only if it is shown."""

    name: str
    caption: str
    draw: Callable[[], Figure]


@dataclass(frozen=True)
class Table:
    """Rows for the page, and for `report/NAME.parquet`. NaN is written as null."""

    name: str
    caption: str
    rows: list[Row]


@dataclass(frozen=True)
class Series:
    """A curve for a condition's run in MLflow."""

    condition: str
    name: str
    steps: np.ndarray
    values: np.ndarray


Output = Result | Picture | Table | Series
