"""Makes examples of a table's rows, given the roles of its columns."""

from collections.abc import Sequence

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.data import Data
from pcbias._data import memory
from pcbias._data.readers import columns, groups
from pcbias._data.readers.columns import Kind, Roles, Table
from pcbias._data.readers.files import printable, some
from pcbias._data.readers.labels import with_fillers
from pcbias._data.readers.part import (
    Gaps,
    Inputs,
    Numbers,
    Part,
    Pictures,
    Texts,
    Unlabelled,
    complete,
)
from pcbias._data.readers.splits import numbered_splits, split_by_row, split_of


def table_part(table: Table, roles: Roles, data: Data) -> Part:
    """The examples of a table whose cells are the inputs: numbers, texts or embedded images."""
    if roles.label is None:
        raise columns.no_label(table, data.label_column)
    columns.check_inputs(table, roles, data)
    names, ids = [table.title(column) for column in roles.inputs], list[str]()
    inputs: Inputs
    shown = None
    empty: Gaps = {}
    if data.text_column:
        inputs, shown = Texts(table.text(roles.inputs[0])), f"the texts in {names[0]!r}"
        empty = {
            row: "has an empty text" for row, cell in enumerate(inputs.cells) if not cell.strip()
        }
    else:
        _check_size(table, inputs := table.inputs(roles.inputs, roles.label), data)
        if isinstance(inputs, Numbers) and len(inputs.features) != len(names):
            shown = f"the numbers in {some(names, 12)}"
        if table.kinds[roles.inputs[0]] is Kind.IMAGE:
            shown, ids = f"the images in {names[0]!r}", table.image_names(roles.inputs[0])
    offered = (cells for found in ([ids], map(table.text, roles.identifiers)) for cells in found)
    ids = next((cells for cells in offered if len(set(cells) - {""}) == len(table)), [])
    part, rows = labelled_rows(table, roles, data, inputs, shown, ids, empty)
    expected = [c for c in roles.others if columns.is_bookkeeping(table, c)]
    if unused := [table.title(c) for c in roles.others if c not in expected]:
        part = part.with_notes(columns.not_inputs(unused))
    if expected:
        part = part.with_summary(columns.not_inputs(list(map(table.title, expected))))
    return part if roles.split is None else split_by_column(part, table, roles.split, rows)


def labelled_rows(
    table: Table,
    roles: Roles,
    data: Data,
    inputs: Inputs,
    shown: str | None,
    names: Sequence[str],
    lacking: Gaps | None = None,
) -> tuple[Part, np.ndarray]:
    """The complete rows, and their numbers. `shown` describes the inputs, and `names` the rows."""
    assert roles.label is not None
    columns.check_label(table, roles, data)
    labels = table.labels(roles.label, [] if isinstance(inputs, Texts) else roles.inputs)
    if labels.missing.all():
        raise Unlabelled(f"{table.path}: its labels are all missing. Give every row a label.")
    values, unlabelled = with_fillers(labels.values, labels.missing)
    part = Part(
        str(table.path),
        inputs,
        values,
        test=np.zeros(len(table), bool),
        name=names.__getitem__ if names else "row {}".format,
        where=table.where,
        classes=table.classes.get(roles.label),
        notes=table.notes,
        summary=table.summary,
        gaps={**(lacking or {}), **unlabelled},
        label_shown=f"{table.title(roles.label)!r} in {printable(table.path.name)}",
        inputs_shown=shown,
        identified=bool(names),
        groups=groups.in_table(table, data),
    )
    return complete(part, data.drop_incomplete)


def split_by_column(part: Part, table: Table, column: int, rows: np.ndarray) -> Part:
    """Marks the test examples. `rows` are the table's rows that `part` holds."""
    cells, names = table.text(column), table.classes.get(column, {})
    spelled = {str(number): name for number, name in names.items()}
    known = {cell: split_of(spelled.get(cell, cell)) for cell in set(cells)}
    if not names and (numbered := numbered_splits([cells[row] for row in rows])):
        known |= numbered
        part = part.with_summary(
            f"the splits {', '.join(numbered)} were taken as training, validation and test."
        )
    for row in rows:
        if not known[cells[row]]:
            raise InputError(
                f"{table.where(row)} has the split {cells[row]!r}, which doesn't say what it is "
                f"for. Write train, test or val there, or add --leave-out {table.names[column]}."
            )
    return split_by_row(part, [known[cells[row]] for row in rows])


def _check_size(table: Table, inputs: Numbers | Pictures, data: Data) -> None:
    """Refuses a table before its labels are read, if not even half of it would fit."""
    if isinstance(inputs, Numbers) and not (data.subsample or data.classes or data.image_size):
        tenth, sizes = len(table) // 10, (inputs.shape, inputs.dtype.itemsize)
        if memory.needed(*sizes, 4 * tenth, tenth) > memory.limit():
            memory.check(str(table.path), *sizes, len(table) - 2 * tenth, 2 * tenth)
