"""The forecasts' tables, `forecast` and `order_account`, and their columns in `loc`."""

from pcbias._store.inventory import Row
from pcbias._store.store import Store
from pcbias.analysis._tables import forecast
from pcbias.analysis._tables.declaration import (
    CONDITION,
    MEMBERS,
    SWEEP,
    DerivedTable,
    interval,
    number,
    text,
)
from pcbias.analysis._tables.summary import Summary

FORECAST_COLUMNS = [
    number("r_forecast", "The LOC that was forecast without training, for the same n_per_side"),
    number("accuracy_forecast", "The accuracy that was forecast without training"),
    number("order_forecast", "Pearson's r between the forecast and the measured accessibility"),
    text("forecast_note", "Why the condition is outside the range of the forecast's theory"),
]
_CEILING = number("ceiling", "The correlation that a perfect forecast would reach, given the noise")


def forecast_columns(store: Store, id: str, summary: Summary, split: str) -> Row:
    return forecast.beside_result(forecast.stored(store, id), summary, split)


FORECAST = DerivedTable(
    "forecast",
    "forecast of one network and trained condition",
    [
        text("forecast", "The id of the condition whose order of learning was forecast"),
        CONDITION,
        text("settings", "The trained condition's settings, in words"),
        MEMBERS,
        *interval("r", "Pearson's r between the forecast and the measured accessibility"),
        _CEILING,
    ],
    from_experiments=True,
)

ORDER_ACCOUNT = DerivedTable(
    "order_account",
    "LOC sweep and condition with a forecast",
    [
        SWEEP,
        CONDITION,
        MEMBERS,
        *interval(
            "spectrum", "The share of the common order that the spectrum's forecast explains"
        ),
        *interval("neighbours", "The share of the common order that discriminability explains"),
        *interval("kernel", "The share of the common order that the kernel's forecast explains"),
        *interval("together", "The share of the common order that they explain together"),
        *interval("left", "The share of the common order that they leave unexplained"),
        _CEILING,
    ],
    from_experiments=True,
)
