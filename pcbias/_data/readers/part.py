"""What a reader returns: labelled examples whose inputs have not been read yet."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pcbias._base.errors import InputError

Shape = tuple[int, ...]  # Channels, height and width. Plain features are (features, 1, 1).
Gaps = Mapping[int, str]  # Incomplete rows, each with what is wrong: "has no value in 'age'".


class Unlabelled(InputError):
    """No labels were found. Competitions ship a test split like that, and it can be passed over."""


def block_rows(shape: Shape) -> int:
    """How many examples to read at a time."""
    return max(1, 2**21 // math.prod(shape))


@dataclass(frozen=True)
class Numbers:
    """Inputs of one shape. `blocks(rows)` yields those ascending rows, a few at a time."""

    shape: Shape
    dtype: np.dtype
    blocks: Callable[[np.ndarray], Iterable[np.ndarray]]
    features: tuple[str, ...] = ()  # Their names, in a table or a data frame.
    frame: bool = False  # Whether it is a data frame, whose columns' names don't make it images.

    @classmethod
    def of(cls, x: np.ndarray) -> "Numbers":
        def blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
            step = block_rows(x.shape[1:])
            return (x[rows[start : start + step]] for start in range(0, len(rows), step))

        return cls(x.shape[1:], x.dtype, blocks)

    def take(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate(list(self.blocks(rows)))

    def picked(self, columns: list[int]) -> "Numbers":
        """Those of its plain features, in that order."""
        return dataclasses.replace(
            self,
            shape=(len(columns), 1, 1),
            blocks=lambda rows: (x[:, columns] for x in self.blocks(rows)),
            features=self.features and tuple(self.features[column] for column in columns),
        )


@dataclass(frozen=True)
class Header:
    """What is known of a picture before it is decoded."""

    shape: Shape
    maybe_grey: bool


@dataclass(frozen=True)
class Pictures:
    """Inputs that each have their own shape.

    `decode(rows, size)` may shrink a picture on the way to `size`, where that saves time.
    """

    headers: Callable[[np.ndarray], Iterable[Header]]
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
    notes: tuple[str, ...] = ()  # Facts about the data that the user is warned of.
    summary: tuple[str, ...] = ()  # What was read.
    doubts: tuple[str, ...] = ()  # Why its classes are refused, unless the user lists them.
    gaps: Gaps = field(default_factory=dict)  # The rows that lack a label, an image or a text.
    scanned: bool = False  # Whether its inputs are known to have no NaN.
    label_shown: str | None = None  # The column and the file that the labels came from.
    inputs_shown: str | None = None  # What the inputs are, where they aren't `features`.
    identified: bool = False  # Whether a table names its rows itself.

    def __len__(self) -> int:
        return len(self.labels)

    def as_test(self) -> "Part":
        return dataclasses.replace(self, test=np.ones(len(self), bool))

    def noting(self, *notes: str) -> "Part":
        return dataclasses.replace(self, notes=(*self.notes, *notes))

    def telling(self, *lines: str) -> "Part":
        return dataclasses.replace(self, summary=(*self.summary, *lines))

    def only(self, kept: np.ndarray) -> "Part":
        """Those ascending rows, under the names that they had. It must have no `gaps`."""
        return dataclasses.replace(
            self,
            inputs=_only(self.inputs, kept),
            labels=self.labels[kept],
            test=self.test[kept],
            name=lambda row: self.name(kept[row]),
            where=lambda row: self.where(kept[row]),
        )


def _only(x: Inputs, kept: np.ndarray) -> Inputs:
    if isinstance(x, Texts):
        return Texts([x.cells[row] for row in kept])
    if isinstance(x, Numbers):
        return dataclasses.replace(x, blocks=lambda rows: x.blocks(kept[rows]))
    return Pictures(
        lambda rows: x.headers(kept[rows]), lambda rows, size: x.decode(kept[rows], size)
    )
