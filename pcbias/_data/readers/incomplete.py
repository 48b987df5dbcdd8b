"""Refuses the rows that lack a value, a label or an image, or drops them if the user asks."""

import dataclasses
from pathlib import Path

import numpy as np

from pcbias._base.errors import InputError
from pcbias._base.words import count
from pcbias._data.readers.part import Numbers, Part


def complete(part: Part, drop: bool) -> tuple[Part, np.ndarray]:
    """The complete rows, and their numbers.

    Where no gap is known and none is to be dropped, the inputs are left unread. Only the rows that
    are chosen must then be complete, and `gather` checks those.
    """
    if not (part.gaps or drop):
        return part, np.arange(len(part))
    gaps = _gaps(part)
    if gaps and (not drop or len(gaps) == len(part)):
        raise refusal(part)
    rows = np.delete(np.arange(len(part)), list(gaps))
    part = dataclasses.replace(part, gaps={}, scanned=True)
    if not gaps:
        return part, rows
    return part.only(rows).noting(
        f"{count(len(gaps), 'incomplete row')} of the {len(part):,} in {Path(part.origin).name} "
        f"{'was' if len(gaps) == 1 else 'were'} dropped, from {_place(part, min(gaps))} on."
    ), rows


def refusal(part: Part) -> InputError:
    gaps = _gaps(part)
    listed = "; ".join(f"{_place(part, row)} {gaps[row]}" for row in sorted(gaps)[:3])
    drop = ", drop such rows with --drop-incomplete" * (len(gaps) < len(part))
    return InputError(
        f"{part.origin}: {len(gaps):,} of its {len(part):,} rows "
        f"{'is' if len(gaps) == 1 else 'are'} incomplete: {listed}{'; …' * (len(gaps) > 3)}. "
        f"Fill the gaps{drop}, or leave a column out with --leave-out NAME."
    )


def _gaps(part: Part) -> dict[int, str]:
    """The gaps that the reader found, and the rows whose inputs have a NaN."""
    gaps, start, inputs = {}, 0, part.inputs
    if isinstance(inputs, Numbers) and not part.scanned:
        for x in inputs.blocks(np.arange(len(part))):
            empty = np.isnan(x.reshape(len(x), -1))
            for row in np.flatnonzero(empty.any(axis=1)).tolist():
                gaps[start + row] = (
                    f"has no value in {inputs.features[empty[row].argmax()]!r}"
                    if inputs.features
                    else "has no value in a cell, which is NaN or masked"
                )
            start += len(x)
    return gaps | dict(part.gaps)


def _place(part: Part, row: int) -> str:
    return part.where(row).removeprefix(f"{part.origin}: ")
