"""Reads a table of corrected labels, and finds the examples and classes that its rows name."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np

from pcbias._base.errors import InputError
from pcbias._base.words import count
from pcbias._conditions.data import Data
from pcbias._data.readers import columns, files
from pcbias._data.readers.files import printable, some
from pcbias._data.readers.splits import TEST, TRAIN, split_of
from pcbias._data.readers.tables import open_table
from pcbias._data.readers.text_cells import TextTable

LEFT_OUT = -1
_NUMBER = re.compile(r"[+-]?[0-9]{1,30}([.,][0-9]{1,30})?")


class _Spellings:
    """Finds names by the cells that stand for them, also once a spreadsheet has saved those."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._resaved: dict[object, list[int]] = defaultdict(list)
        for place, name in enumerate(names):
            self._exact[text := _tidy(name)].append(place)
            if (value := _value(text)) is not None:
                self._resaved[value].append(place)

    def find(self, cell: str) -> list[int]:
        return self.exactly(cell) or self._resaved.get(_value(_tidy(cell)), [])

    def exactly(self, cell: str) -> list[int]:
        text = _tidy(cell)
        found = self._exact.get(text, [])
        # pcbias's exports put an apostrophe before text that would be taken for a formula.
        if re.match(r"'(\s|[=+\-@])", text):
            found = found + self._exact.get(_tidy(text[1:]), [])
        return found


@dataclass(frozen=True)
class _Row:
    place: str  # Such as "line 17".
    name: str
    label: str
    split: str = ""


class Corrections:
    """The rows of the file that `Data.relabel` names."""

    def __init__(self, data: Data) -> None:
        self.path = Path(os.path.expanduser(str(data.relabel)))
        if not self.path.is_file():
            raise InputError(
                f"{self.path}: there is no such file. Give --relabel a table of name and label."
            )
        self._table = open_table(self.path, self._options(data))
        found = {key: columns.named(self._table.names, [key]) for key in ("name", "label", "split")}
        for key in ("name", "label"):
            if len(found[key]) != 1:
                raise InputError(
                    f"{self.path}: --relabel needs one column named {key!r}, and it has "
                    f"{some(self._table.names, 8)}. Give it the header name,label."
                )
        self._columns = [min(own) for own in found.values() if own]

    def labels(
        self,
        names: Sequence[Sequence[str]],
        labels: np.ndarray,
        classes: Sequence[str],
        in_source: Callable[[], Sequence[str]],
    ) -> tuple[np.ndarray, int]:
        """The examples' new labels or `LEFT_OUT`, and how many rows are about unused examples.

        `names` has each split's, and `labels` has both splits end to end. `in_source` gives the
        names of all of the source's examples, of which a subsample uses only some.
        """
        examples, known = _Spellings([*names[0], *names[1]]), _Spellings(classes)
        source = functools.cache(lambda: _Spellings(in_source()))
        new, unused = labels.copy(), 0
        first: dict[int, _Row] = {}
        for row in self._rows(examples):
            found = examples.exactly(row.name)
            if not found and not source().exactly(row.name):
                found = examples.find(row.name)
            if not (found := self._in_its_split(row, found, len(names[0]))):
                if not source().find(row.name):
                    raise self._error(
                        row,
                        f"names the example {row.name!r}, which the data don't have. Their names "
                        f"are like {some(names[0][:2])}. Correct the row, or remove it.",
                    )
                unused += 1
                continue
            label = self._class(row, known, classes)
            if (earlier := first.setdefault(found[0], row)) is not row and new[found[0]] != label:
                raise self._error(
                    row,
                    f"gives {row.name!r} the label {row.label!r}, and {earlier.place} gives it "
                    f"{earlier.label!r}. Remove one of them.",
                )
            new[found[0]] = label
        return new, unused

    def summary(self, before: np.ndarray, after: np.ndarray) -> str:
        dropped = after == LEFT_OUT
        return (
            f"{printable(self.path.name)} changed "
            f"{count(int(((before != after) & ~dropped).sum()), 'label')}, and left out "
            f"{count(int(dropped.sum()), 'example')}."
        )

    def _options(self, data: Data) -> Data:
        """`--encoding` is the dataset's, so it applies here only to text that isn't UTF-8."""
        is_text = not files.ends_in(self.path, files.PARQUET + files.EXCEL)
        guessed = data.encoding and is_text and files.read_text(self.path, None)[1]
        return Data(self.path, label_column="label", encoding=data.encoding if guessed else None)

    def _rows(self, examples: _Spellings) -> Iterator[_Row]:
        table = self._table
        for row, cells in enumerate(zip(*map(table.text, self._columns), strict=True)):
            yield _Row(table.place(row), *cells)
        # An example may be called `#12` or `Total`, which the reader takes for no row of data.
        for place, line in table.left_out() if isinstance(table, TextTable) else ():
            aside = _Row(place, *(line[column] for column in self._columns))
            if line != table.names and aside.name and examples.find(aside.name):
                yield aside

    def _in_its_split(self, row: _Row, found: list[int], train: int) -> list[int]:
        """The `split` column is read only where a name needs it."""
        if len(found) < 2:
            return found
        if split := split_of(row.split):
            found = [place for place in found if (place < train) == (split == TRAIN)]
        if len(found) != 1:
            raise self._error(
                row,
                f"names {row.name!r}, and several examples have that name. Add a column `split`, "
                f"with {TRAIN} or {TEST}, or give the examples distinct names.",
            )
        return found

    def _class(self, row: _Row, known: _Spellings, classes: Sequence[str]) -> int:
        if not row.label.strip():
            return LEFT_OUT
        if len(found := known.find(row.label)) != 1:
            raise self._error(
                row,
                f"has the label {row.label!r}, and the classes are {some(classes, 12)}. Write one "
                "of those, or leave it empty to drop the example.",
            )
        return found[0]

    def _error(self, row: _Row, rest: str) -> InputError:
        return InputError(f"{self.path}: {row.place} {rest}")


def _tidy(text: str) -> str:
    """As the table reader leaves a cell, whatever its format."""
    return unicodedata.normalize("NFC", " ".join(text.splitlines()).strip())


def _value(text: str) -> object:
    """What a spreadsheet keeps of a cell: it saves 007 as 7, and True as TRUE. pandas has 7.0."""
    if text.casefold() in ("true", "false"):
        return text.casefold()
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None
