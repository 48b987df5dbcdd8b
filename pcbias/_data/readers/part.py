"""What a reader returns: labelled examples whose inputs have not been read yet."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pcbias._base.errors import InputError
from pcbias._base.words import count

Shape = tuple[int, ...]  # Channels, height and width. Plain features are (features, 1, 1).
Gaps = Mapping[int, str]  # Incomplete rows, each with what is wrong: "has no value in 'age'".

_CHANNELS = (1, 2, 3, 4)


class Unlabelled(InputError):
    """No labels were found. Competitions ship a test split like that, and it can be passed over."""


@dataclass(frozen=True)
class Numbers:
    """Inputs of one shape. `blocks(rows)` yields those ascending rows, a few at a time."""

    shape: Shape
    dtype: np.dtype
    blocks: Callable[[np.ndarray], Iterable[np.ndarray]]
    features: tuple[str, ...] = ()  # Their names, in a table or a data frame.
    frame: bool = False  # Whether it is a data frame. Those aren't folded into images by name.

    @classmethod
    def of(cls, x: np.ndarray) -> "Numbers":
        def blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
            step = block_rows(x.shape[1:])
            return (x[rows[start : start + step]] for start in range(0, len(rows), step))

        return cls(x.shape[1:], x.dtype, blocks)

    def take(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate(list(self.blocks(rows)))

    def picked(self, columns: list[int]) -> "Numbers":
        """Only those columns of plain features, in that order."""
        return dataclasses.replace(
            self,
            shape=(len(columns), 1, 1),
            blocks=lambda rows: (x[:, columns] for x in self.blocks(rows)),
            features=self.features and tuple(self.features[column] for column in columns),
        )


@dataclass(frozen=True)
class PictureHeader:
    """What is known of a picture before it is decoded."""

    shape: Shape
    maybe_grey: bool


@dataclass(frozen=True)
class Pictures:
    """Inputs that each have their own shape.

    `decode(rows, size)` may shrink a picture on the way to `size`, where that saves time.
    """

    headers: Callable[[np.ndarray], Iterable[PictureHeader]]
    decode: Callable[[np.ndarray, int | None], Iterable[np.ndarray]]


@dataclass(frozen=True)
class Texts:
    cells: Sequence[str]


Inputs = Numbers | Pictures | Texts


@dataclass(frozen=True, eq=False)
class Part:
    """A file, a folder or an array of examples. A dataset is made from one or more."""

    origin: str
    inputs: Inputs
    labels: np.ndarray  # Whole numbers or strings.
    test: np.ndarray  # Whether the source puts each row in the test split.
    name: Callable[[int], str]  # A row's name in the scores.
    where: Callable[[int], str]  # A row's file and place, to begin a message with.
    classes: Mapping[int, str] | None = None  # The names of numeric labels.
    notes: tuple[str, ...] = ()  # Warnings for the user.
    summary: tuple[str, ...] = ()  # Lines that say what was read and chosen.
    doubts: tuple[str, ...] = ()  # Reasons to refuse its classes, unless --classes lists them.
    gaps: Gaps = field(default_factory=dict)  # The rows that lack a label, an image or a text.
    scanned: bool = False  # Whether its inputs are known to have no NaN.
    label_shown: str | None = None  # For the summary: the label's column and file.
    inputs_shown: str | None = None  # Likewise the inputs, where `features` doesn't name them.
    identified: bool = False  # Whether the rows' names come from a column, such as `id`.
    groups: np.ndarray | None = None  # Each row's, as text or None.

    def __len__(self) -> int:
        return len(self.labels)

    def as_test(self) -> "Part":
        return dataclasses.replace(self, test=np.ones(len(self), bool))

    def with_notes(self, *notes: str) -> "Part":
        return dataclasses.replace(self, notes=(*self.notes, *notes))

    def with_summary(self, *lines: str) -> "Part":
        return dataclasses.replace(self, summary=(*self.summary, *lines))

    def only(self, kept: np.ndarray) -> "Part":
        """Those ascending rows, under the names that they had. It must have no `gaps`."""
        return dataclasses.replace(
            self,
            inputs=_only(self.inputs, kept),
            labels=self.labels[kept],
            test=self.test[kept],
            groups=None if self.groups is None else self.groups[kept],
            name=lambda row: self.name(kept[row]),
            where=lambda row: self.where(kept[row]),
        )


def block_rows(shape: Shape) -> int:
    """How many examples to read at a time."""
    return max(1, 2**21 // math.prod(shape))


def check_inputs(what: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Refuses an array that holds neither rows of features nor images. `what` names it."""
    if dtype.kind not in "biuf":
        raise InputError(f"{what} holds {dtype}. Give integers or floats.")
    if len(shape) not in (2, 3, 4) or min(shape) < 1:
        raise InputError(
            f"{what} has shape {shape}. It needs at least one example, as [n, features], "
            "[n, height, width] or [n, height, width, channels]."
        )
    if len(shape) == 4 and shape[1] not in _CHANNELS and shape[3] not in _CHANNELS:
        raise InputError(
            f"{what} has shape {shape}, with no axis of 1 to 4 channels. "
            "Give it as [n, height, width, channels], or flatten it to [n, features]."
        )


def channels_first(x: np.ndarray) -> np.ndarray:
    """Checked inputs, as [n, channels, height, width]."""
    if x.ndim < 4:
        return x[:, :, None, None] if x.ndim == 2 else x[:, None]
    # Where either end could be the channels, as in [n, 3, 4, 4], the images are taken as square.
    first, middle, last = x.shape[1:]
    if last not in _CHANNELS or (first in _CHANNELS and first != middle == last):
        return x
    return x.transpose(0, 3, 1, 2)


def complete(part: Part, drop: bool) -> tuple[Part, np.ndarray]:
    """The complete rows, and their numbers. Incomplete ones are refused, unless `drop`.

    If the reader found no gap and nothing is to be dropped, the inputs stay unread. `gather` then
    checks the rows that are chosen.
    """
    if not (part.gaps or drop):
        return part, np.arange(len(part))
    gaps = _gaps(part)
    if gaps and (not drop or len(gaps) == len(part)):
        raise incomplete_rows(part)
    rows = np.delete(np.arange(len(part)), list(gaps))
    part = dataclasses.replace(part, gaps={}, scanned=True)
    if not gaps:
        return part, rows
    return part.only(rows).with_notes(
        f"{count(len(gaps), 'incomplete row')} of the {len(part):,} in {Path(part.origin).name} "
        f"{'was' if len(gaps) == 1 else 'were'} dropped, from {_place(part, min(gaps))} on."
    ), rows


def incomplete_rows(part: Part) -> InputError:
    """The error that counts them, and names the first few."""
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


def _only(x: Inputs, kept: np.ndarray) -> Inputs:
    if isinstance(x, Texts):
        return Texts([x.cells[row] for row in kept])
    if isinstance(x, Numbers):
        return dataclasses.replace(x, blocks=lambda rows: x.blocks(kept[rows]))
    return Pictures(
        lambda rows: x.headers(kept[rows]), lambda rows, size: x.decode(kept[rows], size)
    )
