"""What an experiment gives the report, besides its verdicts. `Picture` and `Table` are public."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._store.schemas import Row
from pcbias.analysis._claims.claim import Result
from pcbias.analysis._stats.interval import Interval, as_columns
from pcbias.analysis._tables.derived.axes import Mean

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def checked_name(name: object) -> str:
    """An output's name becomes a file name, so it must be a safe one."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise InputError(
            f"{name!r} can't name a figure or a table. Use up to 64 letters, digits and _.- "
            "characters."
        )
    return name


@dataclass(frozen=True)
class Picture:
    """A figure for the report, as PNG and PDF, with what it draws as CSV.

    `draw` is a Matplotlib `Figure`, or a function that returns one. A function is called only if
    the figure is shown, and draws in the report's style.
    """

    name: str
    caption: str
    draw: "Callable[[], Figure] | Figure"

    def __post_init__(self) -> None:
        checked_name(self.name)
        object.__setattr__(self, "caption", str(self.caption))


@dataclass(frozen=True)
class Plot(Picture):
    """A built-in picture. Without `data`, its CSV file has the coordinates of what is drawn."""

    data: Callable[[], pa.Table] | None = None
    main: bool = True  # Whether it is drawn without --all-figures.


@dataclass(frozen=True)
class Table:
    """Rows for the report's page, and for `report/NAME.parquet`.

    `rows` are dicts, a DataFrame or an Arrow table. A value is a number, text or an `Interval`,
    which becomes the columns `KEY`, `KEY_low` and `KEY_high`. NaN is written as null.
    """

    name: str
    caption: str
    rows: Iterable[Mapping[str, Any]]

    def __post_init__(self) -> None:
        checked_name(self.name)
        object.__setattr__(self, "caption", str(self.caption))


def as_arrow(table: Table, **keys: str) -> pa.Table:
    """`keys` become the first columns, with one value in every row."""
    given: Any = table.rows
    if isinstance(given, pa.Table):  # It keeps its columns and their types, even with no rows.
        first = {key: pa.repeat(value, len(given)) for key, value in keys.items()}
        return pa.table(first | dict(zip(given.column_names, given.columns, strict=True)))
    rows = []
    for row in given.to_dict("records") if hasattr(given, "to_dict") else given:
        rows.append(plain := dict[str, Any](keys))
        for key, value in row.items():
            plain |= (
                as_columns(str(key), value)
                if isinstance(value, Interval)
                else {str(key): _cell(value)}
            )
    names = dict.fromkeys([*keys, *(key for row in rows for key in row)])
    return pa.table({name: [row.get(name) for row in rows] for name in names})


def _cell(value: object) -> object:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None):
        raise InputError(f"a table holds numbers, text and intervals, not a {type(value).__name__}")
    return None if isinstance(value, float) and math.isnan(value) else value


@dataclass(frozen=True)
class Card:
    """The figure of a single condition. The report draws it only under --all-figures."""

    condition: str
    draw: Callable[[], "Figure"]


@dataclass(frozen=True)
class Gallery:
    """Some rows of the scores, each with its `png`."""

    title: str
    about: str
    examples: list[Row]


@dataclass(frozen=True)
class Review:
    """A condition's labels for the reader to review."""

    condition: str
    scores: pa.Table  # The flagged examples come first. `place` is each one's row in `examples`.


@dataclass(frozen=True)
class Series:
    """A curve for a condition's run in MLflow."""

    condition: str
    name: str
    steps: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Rows:
    """Rows for a derived table that is declared `from_experiments`."""

    table: str
    rows: list[Row]


@dataclass(frozen=True)
class Layout:
    """A template that lays out the study's part of the page, in place of the usual one."""

    template: str
    context: Mapping[str, object]  # Values for the template.


Output = Result | Picture | Table | Card | Gallery | Review | Series | Rows | Layout


class Finding(NamedTuple):
    """A row of `findings`, and its evidence: either some pairs, or some conditions."""

    lead: str
    detail: str
    key: str = ""  # Names its evidence in the report's address.
    rank: int | None = None
    mean: Mean | None = None
    conditions: Sequence[str] = ()
