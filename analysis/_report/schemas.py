"""The tables that every report has. docs/reference/report.md says what they mean."""

import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._conditions.models import MODELS
from pcbias._measurements import built_in_names
from pcbias._store import schemas as stored


def _schema(text: str, whole: str = "", real: str = "") -> pa.Schema:
    kinds = ((text, pa.string()), (whole, pa.int64()), (real, pa.float64()))
    return pa.schema([(name, kind) for names, kind in kinds for name in names.split()])


def with_interval(*names: str) -> str:
    return " ".join(f"{name} {name}_low {name}_high" for name in names)


SCHEMAS = {
    "loc": _schema(
        "condition split r_note r_fastest_note caveat forecast_note",
        "members n_per_side n_fastest_per_side n_fastest_choosers n_for_99 "
        + with_interval("n_for_95"),
        with_interval("r", "r_fastest") + " accuracy r_forecast accuracy_forecast order_forecast",
    ),
    "progress": _schema(
        "condition split",
        "epoch",
        with_interval("accuracy", "r") + " loss bimodality bimodality_null",
    ),
    "effects": _schema(
        "sweep axis baseline condition",
        "n_per_side",
        with_interval("change", "change_fastest", "change_matched")
        + " matched_accuracy r_matched_baseline r_matched",
    ),
    "correlations": _schema(
        "sweep condition_a condition_b", "n_a n_b", with_interval("r") + " ceiling"
    ),
    "counts": _schema("sweep condition", "members diverged failed missing repeated"),
    "findings": _schema("sweep data_id lead detail"),
    "claims": _schema(
        "claim part verdict says rule note sweep dataset data_id scale conditions",
        "members",
        "paper measured low high",
    ),
    "forecast": _schema("forecast condition settings", "members", with_interval("r") + " ceiling"),
    "order_account": _schema(
        "sweep condition",
        "members",
        with_interval("spectrum", "neighbours", "kernel", "together", "left") + " ceiling",
    ),
    "score_correlations": _schema("condition score_a score_b", "examples", "r"),
    "series": _schema("sweep condition name", "step", "value"),
    "figures": _schema("sweep dataset data_id name condition caption"),
}


def refuse_our_table_names(what: str, name: str) -> None:
    """`Results.table` finds a table by its name alone."""
    recorded = (table for traits in MODELS.values() for table in traits.records)
    if name.lower() in (*SCHEMAS, *stored.SCHEMAS, *built_in_names(), *recorded):
        raise InputError(f"{what} can't be named {name}, as one of pcbias's tables is. Rename it.")
