"""Chooses among columns of features once they are arrays, and orders them alike in each split."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.data import ANY_COLUMNS, NAMED_COLUMNS, Data, refuse_table_options
from pcbias._data.readers import columns
from pcbias._data.readers.files import natural, some
from pcbias._data.readers.part import Numbers, Part, block_rows

_PIXEL = re.compile(r"(pixel|pixels|pix|px|image|img)[ _.\[]?\d+(_\d+)*\]?|\d+x\d+", re.I)
_PROBED = 1000  # The first rows show that nearly every column is no row number.
_CHANCE = 30  # In fewer rows than this, measurements may be dense and distinct by chance.


def choose(part: Part, data: Data, check: bool = True) -> Part:
    """The columns of an array or a frame that `data` asks for. With `check`, all must exist."""
    plain = _plain(part)
    refuse_table_options(part.origin, data, NAMED_COLUMNS if plain else ANY_COLUMNS)
    if not plain or not (data.columns or data.leave_out):
        return part
    names = _names(plain)
    if check:
        columns.check_names(part.origin, names, data)
    wanted = columns.named(names, data.columns or ["*"]) - columns.named(names, data.leave_out)
    if not wanted:
        raise InputError(f"{part.origin}: no column is left. Correct --columns or --leave-out.")
    return dataclasses.replace(part, inputs=plain.picked(sorted(wanted)))


def without_bookkeeping(part: Part, label: str | None) -> Part:
    """A data frame, less its ids, indices and labels. `label` is the column that `y` came from."""
    if not (plain := _plain(part)):
        return part
    names = enumerate(plain.features)
    named = [column for column, name in names if name == label or columns.is_bookkeeping_name(name)]
    if not named:
        return part
    # A feature may have such a name too, so the values must bear it out.
    x = np.concatenate([block[:, named, 0, 0] for block in plain.blocks(np.arange(len(part)))])
    _, first, own = np.unique(part.labels, return_index=True, return_inverse=True)
    is_label = (x == x[first][own]).all(axis=0)
    is_id = (x == x.round()).all(axis=0) & [2 * len(np.unique(c)) > len(c) for c in x.T]
    found = np.array(named)[is_label | is_id].tolist()
    if not 0 < len(found) < len(plain.features):
        return part
    note = columns.not_inputs([plain.features[column] for column in found])
    return _without(part, found).with_notes(note)


def lined_up(parts: Sequence[Part]) -> list[Part]:
    """The parts, with their columns in the first part's order, or in the order of their pixels."""
    if not (first := _plain(parts[0])) or not first.features:
        return list(parts)
    order = list(first.features)
    if are_pixels(first):
        order.sort(key=lambda name: natural(name.lower()))
    return [_in_order(part, order) for part in parts]


def without_row_numbers(parts: Sequence[Part]) -> list[Part]:
    """Drops a column that counts the rows. Rows are often sorted by class, so it would leak."""
    if not (first := _plain(parts[0])) or len(parts[0]) < 10:
        return list(parts)
    alike = {part: own for part in parts if (own := _plain(part)) and own.shape == first.shape}
    head = first.take(np.arange(min(len(parts[0]), _PROBED, block_rows(first.shape))))[:, :, 0, 0]
    found = np.flatnonzero(_dense(head, 2 * sum(map(len, alike))) | _rising(head))
    if not len(found):
        return list(parts)
    blocks = (x for part, inputs in alike.items() for x in inputs.blocks(np.arange(len(part))))
    x = np.concatenate([block[:, found, 0, 0] for block in blocks])
    leading = x[: len(parts[0])]  # The splits may share one count, or each start its own.
    counts = _dense(leading, _span(leading)) | _dense(x, _span(x))
    rises = _rising(leading) & ~counts
    # Where many columns are like that, they are ranks or a grid, and so the data themselves.
    if not 0 < (counts | rises).sum() < min(3, first.shape[0]):
        return list(parts)
    names = np.array(_names(first))
    if rises.any():
        name = str(names[found[rises][0]])
        raise InputError(
            f"{parts[0].origin}: {name!r} holds whole numbers that only rise. If they number the "
            f"rows, add --leave-out {name}. If they are an input, list it in --columns A,B."
        )
    kept = [_without(part, found[counts]) if part in alike else part for part in parts]
    return [kept[0].with_notes(columns.not_inputs(names[found[counts]].tolist())), *kept[1:]]


def are_pixels(inputs: Numbers) -> bool:
    """Whether a table's columns are named like `pixel0` or `28x28`."""
    names = () if inputs.frame else inputs.features
    return bool(names) and all(map(_PIXEL.fullmatch, names))


def _plain(part: Part) -> Numbers | None:
    """Its inputs, if they are rows of features."""
    x = part.inputs
    return x if isinstance(x, Numbers) and x.shape[1:] == (1, 1) else None


def _names(inputs: Numbers) -> list[str]:
    return list(inputs.features) or columns.positions(inputs.shape[0])


def _without(part: Part, unwanted: Sequence[int] | np.ndarray) -> Part:
    assert isinstance(part.inputs, Numbers)
    kept = np.delete(np.arange(part.inputs.shape[0]), unwanted).tolist()
    return dataclasses.replace(part, inputs=part.inputs.picked(kept))


def _in_order(part: Part, order: list[str]) -> Part:
    if not (inputs := _plain(part)) or list(inputs.features) in ([], order):
        return part
    fold = str if set(inputs.features) == set(order) else str.casefold
    position = {fold(name): index for index, name in enumerate(inputs.features)}
    odd = sorted(set(position) ^ set(map(fold, order)))
    unnamed = list(map(str, range(len(order))))  # As pandas calls the columns of an array.
    if inputs.frame and len(odd) == 2 * len(order) and unnamed in (order, list(inputs.features)):
        return part
    if odd or len(position) != len(order):
        raise InputError(
            f"{part.origin}: its columns of numbers aren't those of the first training table; they "
            f"differ in {some(odd) or 'letter case'}. Give every table the same columns, or "
            "choose them with --columns A,B."
        )
    picked = inputs.picked([position[fold(name)] for name in order])
    return dataclasses.replace(part, inputs=picked)


def _span(x: np.ndarray) -> int:
    """The most numbers that a count of these rows may span, if some rows were taken out."""
    return len(x) if len(x) < _CHANCE else 2 * len(x)


def _rising(x: np.ndarray) -> np.ndarray:
    """For each column, whether it holds whole numbers that only rise."""
    x = x.astype(float)
    return (x == x.round()).all(axis=0) & (x[1:] > x[:-1]).all(axis=0)


def _dense(x: np.ndarray, span: int) -> np.ndarray:
    """For each column, whether it holds distinct whole numbers within a range of `span`."""
    x = np.sort(x, axis=0).astype(float)
    return _rising(x) & (x[-1] < x[0] + span)
