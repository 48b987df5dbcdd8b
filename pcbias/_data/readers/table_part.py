"""Makes examples from a table's rows, less any that are incomplete."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pcbias._base.errors import InputError
from pcbias._base.words import count
from pcbias._data import memory
from pcbias._data.readers import columns
from pcbias._data.readers.columns import Roles
from pcbias._data.readers.listing import printable, some
from pcbias._data.readers.part import Inputs, Numbers, Part, Pictures, Texts, Unlabelled
from pcbias._data.readers.splits import split_by_row, split_of
from pcbias._data.readers.table import Kind, Table
from pcbias._spec.data import Data

Gaps = Mapping[int, str]  # Incomplete rows, each with what is wrong: "has no label".


def feature_part(table: Table, roles: Roles, data: Data) -> Part:
    """A table that holds its inputs."""
    if roles.label is None:
        raise columns.no_label(table, data.label_column)
    columns.check_inputs(table, roles, data)
    names, ids = [table.title(column) for column in roles.inputs], list[str]()
    inputs: Inputs
    empty: Gaps = {}
    if data.text_column:
        inputs, shown = Texts(table.text(roles.inputs[0])), f"the texts in {names[0]!r}"
        empty = {
            row: "has an empty text" for row, cell in enumerate(inputs.cells) if not cell.strip()
        }
    else:
        _check_size(table, inputs := table.inputs(roles.inputs, roles.label), data)
        shown = f"{count(len(names), 'column')}: {some(names, 12)}"
        if table.kinds[roles.inputs[0]] is Kind.IMAGE:
            shown, ids = f"the images in {names[0]!r}", table.image_names(roles.inputs[0])
    offered = (cells for found in ([ids], map(table.text, roles.identifiers)) for cells in found)
    ids = next((cells for cells in offered if len(set(cells) - {""}) == len(table)), [])
    part, rows = labelled(table, roles, data, inputs, shown, ids, empty)
    if not data.text_column:
        part = part.noting(*columns.doubts_on_inputs(table, roles, data))
    return part if roles.split is None else split_by_row(part, row_splits(table, roles.split, rows))


def labelled(
    table: Table,
    roles: Roles,
    data: Data,
    inputs: Inputs,
    shown: str,
    names: Sequence[str],
    lacking: Gaps | None = None,
) -> tuple[Part, np.ndarray]:
    """The complete rows, and their numbers. `shown` describes the inputs, and `names` the rows."""
    assert roles.label is not None
    labels = table.labels(roles.label, [] if isinstance(inputs, Texts) else roles.inputs)
    if labels.missing.all():
        raise Unlabelled(f"{table.path}: its labels are all missing. Give every row a label.")
    unlabelled = dict.fromkeys(np.flatnonzero(labels.missing).tolist(), "has an empty label")
    gaps = {**(lacking or {}), **unlabelled}
    notes = [*table.notes, *labels.notes, *columns.doubts_on_label(table, roles, data)]
    if isinstance(inputs, Numbers):
        if gaps or data.drop_incomplete:
            gaps = _empty_cells(inputs, len(table)) | gaps
        else:  # Only the chosen rows must be complete, and only those are read.
            inputs = _refusing_gaps(table, inputs)
    if gaps and (not data.drop_incomplete or len(gaps) == len(table)):
        raise _incomplete(table, gaps)
    if gaps:
        notes.append(
            f"{count(len(gaps), 'incomplete row')} of the {len(table):,} in {table.path.name} "
            f"{'was' if len(gaps) == 1 else 'were'} dropped, from {table.place(min(gaps))} on."
        )

    values = np.zeros(len(table), labels.values.dtype)
    values[~labels.missing] = labels.values
    part = Part(
        str(table.path),
        inputs,
        values,
        test=np.zeros(len(table), bool),
        name=names.__getitem__ if names else "row {}".format,
        where=table.where,
        classes=labels.classes,
        notes=tuple(notes),
        summary=f"the label is {table.title(roles.label)!r} in {printable(table.path.name)}, "
        f"and the inputs are {shown}.",
        identified=bool(names),
    )
    rows = np.delete(np.arange(len(table)), list(gaps))
    return part.only(rows) if gaps else part, rows


def row_splits(table: Table, column: int, rows: np.ndarray) -> list[str | None]:
    cells = table.text(column)
    known = {cell: split_of(cell) for cell in set(cells)}
    for row in rows:
        if not known[cells[row]]:
            raise InputError(
                f"{table.where(row)} has the split {cells[row]!r}. Write train, test or val there, "
                f"or add --leave-out {table.names[column]}."
            )
    return [known[cells[row]] for row in rows]


def _check_size(table: Table, inputs: Numbers | Pictures, data: Data) -> None:
    """Refuses a table before its labels are read, if not even half of it would fit."""
    if isinstance(inputs, Numbers) and not (data.subsample or data.classes or data.image_size):
        tenth, sizes = len(table) // 10, (inputs.shape, inputs.dtype.itemsize)
        if memory.needed(*sizes, 4 * tenth, tenth) > memory.limit():
            memory.check(str(table.path), *sizes, len(table) - 2 * tenth, 2 * tenth)


def _empty_cells(inputs: Numbers, total: int) -> dict[int, str]:
    gaps, start = {}, 0
    for x in inputs.blocks(np.arange(total)):
        empty = np.isnan(x.reshape(len(x), -1))
        for row in np.flatnonzero(empty.any(axis=1)).tolist():
            name = f" in {inputs.features[empty[row].argmax()]!r}" if inputs.features else ""
            gaps[start + row] = f"has no value{name}"
        start += len(x)
    return gaps


def _refusing_gaps(table: Table, inputs: Numbers) -> Numbers:
    def blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
        for x in inputs.blocks(rows):
            if np.isnan(x).any():
                raise _incomplete(table, _empty_cells(inputs, len(table)))
            yield x

    return dataclasses.replace(inputs, blocks=blocks)


def _incomplete(table: Table, gaps: Gaps) -> InputError:
    first = sorted(gaps)[:3]
    listed = "; ".join(f"{table.place(row)} {gaps[row]}" for row in first)
    drop = ", drop such rows with --drop-incomplete" * (len(gaps) < len(table))
    return InputError(
        f"{table.path}: {len(gaps):,} of its {len(table):,} rows "
        f"{'is' if len(gaps) == 1 else 'are'} incomplete: {listed}{'; …' * (len(gaps) > 3)}. "
        f"Fill the gaps{drop}, or leave a column out with --leave-out NAME."
    )
