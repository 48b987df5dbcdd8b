"""What every table offers, whatever its format."""

import abc
import enum
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pcbias._data.readers.part import Numbers, Pictures


class Kind(enum.Enum):
    NUMBER = enum.auto()  # Or a list of numbers.
    INDEX = enum.auto()  # The file says that it is one.
    IMAGE = enum.auto()
    OTHER = enum.auto()


@dataclass(frozen=True)
class Labels:
    values: np.ndarray  # Whole numbers or strings, for the rows that have a label.
    missing: np.ndarray  # Whether each row lacks one.
    classes: Mapping[int, str] | None = None


class Table(abc.ABC):
    """Columns are given by position, and rows count from 0."""

    path: Path
    names: list[str]
    kinds: list[Kind]
    notes: tuple[str, ...] = ()
    summary: tuple[str, ...] = ()

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def place(self, row: int) -> str:
        """Where the user will find a row, such as "line 17"."""

    @abc.abstractmethod
    def text(self, column: int) -> list[str]:
        """Every cell, with an empty string for none."""

    @abc.abstractmethod
    def whole_numbers(self, column: int) -> np.ndarray | None:
        """The first rows' cells, if they are all whole numbers."""

    @abc.abstractmethod
    def labels(self, column: int, inputs: list[int]) -> Labels:
        """`inputs` are the columns of features, which show how the file writes numbers."""

    @abc.abstractmethod
    def inputs(self, columns: list[int], label: int) -> Numbers | Pictures:
        """NaN stands for a missing number."""

    def image_names(self, column: int) -> list[str]:
        """The names of the files that a column of images was made from, if they are recorded."""
        return []

    def where(self, row: int) -> str:
        return f"{self.path}: {self.place(row)}"

    def title(self, column: int) -> str:
        return self.names[column] or f"column {column + 1}"
