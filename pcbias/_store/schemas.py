"""The schemas of the tables that any store may have, and ways to build a table.

A measurement that is made on request keeps its schema in its own file.
"""

import contextlib
import functools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from pcbias._conditions.catalogue import built_in
from pcbias._conditions.condition import SETTINGS
from pcbias._conditions.user_code.code import short_name
from pcbias._store.meanings import (
    CONDITION,
    DATA_ID,
    DATASET,
    EXAMPLE,
    SPLIT,
    SWEEP,
    column,
    float32,
    int32,
    list_of,
    number,
    row_for_each,
    text,
    whole,
    with_fields,
)

Row = dict[str, Any]
SPLITS = ("train", "test")

_TEXT = pa.string()
_KINDS = {str: _TEXT, int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_MEMBER = int32("member", "The network's number in its condition, as in the table members")
_EPOCH = int32("epoch", "The epochs trained so far. 0 is the untrained network")
_STEP = whole("step", "The updates so far. 0 is the untrained network")
_PC = int32("pc", "The principal component's rank by variance, from 1")
_OF_STEP = int32("epoch", "The epoch that the latest step belongs to. 0 is before training")
STEP_KEYS = pa.schema([CONDITION, _MEMBER, _OF_STEP, _STEP])  # They start a measurement's rows.
# These are joined to the rows of other tables.
ABOUT_DATA = pa.schema(
    [
        DATASET,
        text("dataset_label", "Its name and size, which tell its subsamples apart"),
        whole("train_examples", "The number of its training examples"),
        DATA_ID,
    ]
)
GROUP = text("group", "The example's group, from group_column or groups. It is never an input")
PARAMETER = "A parameter of a user's part, or a key of a Recorder's config"


def per_member(row: str, *columns: pa.Field) -> pa.Schema:
    return row_for_each(row, CONDITION, _MEMBER, *columns)


def per_step(row: str, *columns: pa.Field) -> pa.Schema:
    return row_for_each(row, *STEP_KEYS, *columns)


def setting_column(key: str) -> pa.Field:
    return column(_KINDS[SETTINGS[key].kind], key, SETTINGS[key].means)


SCHEMAS: dict[str, pa.Schema] = {
    "conditions": row_for_each(
        "condition: one value of every setting, on one dataset",
        text("condition", "Its id: a hash of its settings, data_id and numerics"),
        DATASET,
        DATA_ID,
        *map(setting_column, SETTINGS),
        number("amplified_variance", "The amplified PCs' share of the variance afterwards"),
        number("test_spread", "The prepared test split's variance over the training split's"),
        int32("test_copies", "The test examples that are also training examples"),
        int32("numerics", "Raised when a release of pcbias changes this condition's results"),
    ),
    "sweeps": row_for_each(
        "sweep and condition that it has asked for",
        SWEEP,
        CONDITION,
        int32("members", "The members that it last asked for. 0 for a Recorder"),
        list_of(_TEXT, "measurements", "The tables that it last asked for"),
        text("analysis", "The sweep's experiment. A user's own starts with user:"),
        column(pa.bool_(), "latest", "Whether the sweep's latest run asked for the condition"),
    ),
    "runs": row_for_each(
        "run of a sweep, or Recorder, that stored members",
        text("run", "A random id"),
        SWEEP,
        column(pa.timestamp("us", "UTC"), "time", "When it started"),
        text("command", "Its command line, with <removed> for whatever might be a credential"),
        text("folder", "The folder that it ran in, from which relative paths start"),
        text("host", "The machine that it was started on"),
        text("code", "A hash of the source of pcbias"),
        text("versions", "The versions of pcbias, Python and the main libraries there"),
        text("data", "JSON: for each data_id, the source and options that pcbias.Data was given"),
        text("source", "The Python of the user's parts, with the imports and helpers they name"),
        list_of(_TEXT, "conditions", "The ids of the conditions that it stored members of"),
        int32(
            "members",
            "How many it stored. Null if it is under way or was killed, and then conditions has "
            "all that it set out to train",
        ),
    ),
    "datasets": row_for_each(
        "dataset. Each subsample is a dataset of its own",
        DATASET,
        text("data_id", "Its id: a hash of its inputs and labels, whatever their file's name"),
        list_of(pa.int32(), "shape", "An example's channels, height and width, or features, 1, 1"),
        list_of(_TEXT, "classes", "The classes' names, by label"),
        int32("train", "The number of training examples"),
        int32("test", "The number of test examples"),
        list_of(_TEXT, "notes", "How the source was read, and any warnings about it"),
        text("names", "A hash of the names of its examples and classes"),
    ),
    "examples": row_for_each(
        "dataset and example",
        DATASET,
        DATA_ID,
        SPLIT,
        EXAMPLE,
        text("name", "Its file or row in the source"),
        int32("label", "The number of its class in the source"),
        text("class_name", "The name of that class"),
        column(pa.binary(), "thumbnail", "A PNG of up to 64×64, if it is an image"),
        int32("critical_pc", "The fewest top PCs on which least squares gets it right"),
        int32("stable_pc", "The fewest top PCs from which least squares stays right"),
        number("discriminability", "The share of its 50 nearest training examples with its label"),
        list_of(pa.bool_(), "neighbours_agree", "Whether each of the nearest 100 has its label"),
    ),
    "texts": row_for_each(
        "example that went through a text encoder",
        DATA_ID,
        SPLIT,
        EXAMPLE,
        text("text", "The whole text"),
    ),
    "groups": row_for_each(
        "example of a dataset that was given groups", DATA_ID, SPLIT, EXAMPLE, GROUP
    ),
    "draws": row_for_each(
        "dataset that is a subsample, and pool that it belongs to",
        DATA_ID,
        text("pool", "A hash that the subsamples of one source and one size share"),
        whole("subsample_seed", "Which draw it is"),
    ),
    "samples": row_for_each(
        "amplified condition and one of 8 training images",
        CONDITION,
        EXAMPLE,
        column(pa.binary(), "image", "A PNG of the image as the networks see it"),
    ),
    "forecasts": row_for_each(
        "condition with a forecast in closed form, and example",
        CONDITION,
        SPLIT,
        EXAMPLE,
        number("accessibility", "The share of epochs in which it is forecast to be correct"),
    ),
    "forecast_pcs": row_for_each(
        "condition with a forecast in closed form, and PC",
        CONDITION,
        _PC,
        number("eigenvalue", "The prepared inputs' mean square along the PC"),
        number("epochs_to_converge", "Epochs until a tenth of its distance to the optimum is left"),
        number("remaining", "The share of that distance that is left after the last epoch"),
    ),
    "loc_forecasts": row_for_each(
        "condition that pcbias predict has forecast, method and split",
        CONDITION,
        text("method", "What the forecast is made from: the spectrum or the kernel"),
        SPLIT,
        text("outside", "Why the condition is outside the theory, if it is"),
        number("r_single", "The forecast of LOC with one network in each half"),
        number("accuracy", "The forecast of the accuracy after the last epoch"),
        list_of(pa.float32(), "accessibility", "The forecast of accessibility, by example"),
    ),
    "kappa_forecasts": row_for_each(
        "condition that pcbias predict has forecast, and step",
        CONDITION,
        int32("epoch", "The epoch that the step belongs to. 0 is the untrained networks"),
        whole("step", "The steps taken so far"),
        number("accuracy", "The forecast of the accuracy on the training split"),
        number("kappa", "The forecast of error consistency, κ, on the training split"),
    ),
    "spectra": row_for_each(
        "dataset, basis and principal component (PC) of the training inputs",
        DATA_ID,
        text("basis", "centred or uncentred, then the value of standardise unless it is channel"),
        _PC,
        number("eigenvalue", "The standardised data's mean square along the PC"),
        list_of(pa.float64(), "direction", "The unit vector, over channels, rows and then columns"),
    ),
    "assessments": row_for_each(
        "output of a user's experiment",
        SWEEP,
        DATA_ID,
        whole("members", "The members that it rests on, over all conditions"),
        text("kind", "png, pdf, csv, table (Parquet) or experiment (JSON, with the claims)"),
        text("name", "The output's name"),
        text("caption", "What it shows"),
        column(pa.large_binary(), "content", "The bytes of its file"),
    ),
    "members": per_member(
        "member: one independently seeded network of a condition",
        text("state", "done, diverged or failed. Only those that are done count"),
        text("reason", "Why it diverged or failed, or when a recorded run stopped early"),
        list_of(_TEXT, "measurements", "The tables in which its rows are complete"),
        number("seconds", "Its share of the time that its block of members took"),
        text("code", "A hash of the source of pcbias that trained it"),
        text("versions", "The versions of pcbias, Python, torch and numpy that trained it"),
        text("device", "The device that it trained on"),
        text("host", "The machine that it trained on"),
    ),
    "accessibility": per_member(
        "member and example. Scores are null if holdout or a sampler hid the example from it",
        SPLIT,
        EXAMPLE,
        int32("label", "The class that it was trained on, after any shuffling or noise"),
        number("accessibility", "The share of epochs, from 1, after which it was correct"),
        float32("confidence", "The mean over those epochs of its label's softmax probability"),
        float32("variability", "The standard deviation of that probability"),
        float32("margin", "The mean of its label's logit minus the largest other logit"),
        float32(
            "el2n", "The distance from the softmax to the one-hot label, a tenth into training"
        ),
    ),
    "predictions": per_member(
        "member, epoch and split",
        _EPOCH,
        SPLIT,
        list_of(pa.bool_(), "correct", "Whether it is right, by example. A tie counts as wrong"),
    ),
    "curves": per_member(
        "member, epoch and split",
        _EPOCH,
        whole("step", "The updates so far. Null for a recorded member"),
        SPLIT,
        number("loss", "The mean loss over the split, in eval mode"),
        number("accuracy", "The share of the split that it gets right"),
    ),
    "trajectory": per_member(
        "member of model=diagonal (Deep LDA), and recorded step",
        _STEP,
        number("time", "step × lr"),
        number("loss", "The Rayleigh quotient ℒ, on all the data"),
        number("quasi_norm", "The sum over features of the weight's size to the power 2 / depth"),
        number(
            "balance_drift", "The most that two layers' difference of squares moved, relatively"
        ),
        number("scale_error", "The change in ℒ when the first layer is tripled, over 1 + ℒ"),
        number("radial_gradient", "The size of wᵀ∇ℒ, over 1 + ℒ"),
        whole("skipped", "The minibatches so far that held one class, and so gave no update"),
        list_of(pa.float64(), "weights", "The product w of the layers, by feature"),
    ),
}

# These describe what was asked for. Every other table has rows by member, under the commit rules.
DESCRIPTIONS = tuple(name for name, schema in SCHEMAS.items() if "member" not in schema.names)


@functools.cache
def measurement_schemas() -> dict[str, pa.Schema]:
    """Of the built-in measurements that have a table of their own name."""
    probes: dict[str, Any] = {name: p.function for name, p in built_in("measurement").items()}
    return {name: probe.schema for name, probe in probes.items() if not probe.tables_in_advance}


def explained(name: str, table: pa.Table) -> pa.Table:
    """A table of this folder with its columns' meanings, wherever its rows came from."""
    # A user's measurement has only its first columns from us.
    ours = SCHEMAS.get(name) or measurement_schemas().get(short_name(name), STEP_KEYS)
    known = {each.name: each.metadata for each in (*STEP_KEYS, *ours)}
    other = text("", PARAMETER).metadata if name == "conditions" else None
    table = table.replace_schema_metadata((table.schema.metadata or {}) | (ours.metadata or {}))
    found = ((each, known.get(each.name, other)) for each in table.schema)
    return with_fields(table, (f.with_metadata(words) if words else f for f, words in found))


@dataclass
class BlockResults:
    """What is committed for a block: its members' rows of `members`, and of each measurement."""

    condition: str
    members: list[Row]
    tables: dict[str, pa.Table] = field(default_factory=dict)
    # Further tables, which a worker has made into files already: their bytes, by the file's name.
    encoded: dict[str, dict[str, bytes]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        condition: str,
        members: Sequence[int],
        diverged: dict[int, str],
        tables: dict[str, pa.Table],
        seconds: float,
        provenance: dict[str, str],
    ) -> "BlockResults":
        """The tables hold every member but those that diverged, which come with a reason."""
        rows = [
            {
                "member": member,
                "state": "diverged" if member in diverged else "done",
                "reason": diverged.get(member),
                "measurements": [] if member in diverged else sorted(tables),
                "seconds": seconds / len(members),
                **provenance,
            }
            for member in members
        ]
        return cls(condition, rows, tables)


def build(schema: str | pa.Schema, rows: int, /, **columns: Any) -> pa.Table:
    """A table from arrays. A scalar or None fills its column; further axes become lists."""
    schema = SCHEMAS[schema] if isinstance(schema, str) else schema
    return pa.table([_column(columns[f.name], f.type, rows) for f in schema], schema=schema)


def from_rows(name: str, rows: Sequence[Row]) -> pa.Table:
    return pa.Table.from_pylist(rows, schema=SCHEMAS[name])


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Every column of any of them, with the first metadata that it has."""
    columns: dict[str, pa.Field] = {}
    for each in (each for schema in schemas for each in schema):
        known = columns.get(each.name, each)
        kind = _common_type(known.type, each.type)
        columns[each.name] = pa.field(each.name, kind, True, known.metadata or each.metadata)
    return pa.schema(columns.values())


def _common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """Whole numbers and fractions become floats. Types that Arrow can't unify become text."""
    if a == b:
        return a
    with contextlib.suppress(pa.ArrowException):
        both = [pa.schema({"value": a}), pa.schema({"value": b})]
        return pa.unify_schemas(both, promote_options="permissive")[0].type
    return _TEXT


def widened(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table in a `common_schema`, with nulls in the columns that it lacked."""
    have, absent = dict(zip(table.column_names, table.columns, strict=True)), pa.nulls(len(table))
    return pa.table([_cast(have.get(f.name, absent), f.type) for f in schema], schema=schema)


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """An array that is stored as text is written as JSON."""
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if _TEXT in (column.type, kind) and (column.type.num_fields or kind.num_fields):
        convert = json.dumps if kind == _TEXT else json.loads
        return pa.array([v if v is None else convert(v) for v in column.to_pylist()], kind)
    return column.cast(kind, safe=False)


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    """The rows of tables whose columns may differ, with the first one's metadata."""
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    schema = common_schema(table.schema for table in tables)
    merged = pa.concat_tables(widened(table, schema) for table in tables)
    return merged.replace_schema_metadata(tables[0].schema.metadata)


def to_array(column: pa.ChunkedArray) -> np.ndarray:
    """A column of equally long lists, nested or not, as one array."""
    values, shape = column.combine_chunks(), [len(column)]
    while pa.types.is_list(values.type):
        shape.append(len(values[0]))
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(shape)


def _column(values: Any, kind: pa.DataType, rows: int) -> pa.Array:
    if values is None or np.isscalar(values):
        return pa.repeat(pa.scalar(values, kind), rows)
    if isinstance(values, np.ma.MaskedArray):
        return pa.array(values.data, kind, mask=np.ma.getmaskarray(values))
    if pa.types.is_list(kind):
        inner = values.reshape(-1, *values.shape[2:])
        offsets = pa.array(np.arange(rows + 1) * values.shape[1], pa.int32())
        return pa.ListArray.from_arrays(offsets, _column(inner, kind.value_type, len(inner)))
    return pa.array(values, kind)
