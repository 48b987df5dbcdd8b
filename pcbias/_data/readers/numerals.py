"""Reads numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

MISSING = {"", "?", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"}
FAILED = {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}  # A spreadsheet's formulas.
_TRUTH = {"true": 1.0, "false": 0.0}
_GAP = " \u00a0\u202f'’"
# Also what is plainly meant as a number but can't be read, so that it is refused and not dropped.
_NUMERIC = re.compile(
    rf"['($€£+\-−<>\s]*[.,]?[0-9][0-9.,{_GAP}]*([eE][+-]?[0-9]+)?[\s%$€£)-]*|true|false", re.I
)
_DATE = re.compile(r"[0-9]{1,4}\.[0-9]{1,2}\.[0-9]{1,4}( .*)?")
_EITHER = re.compile(r"[+\-−]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def looks_numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell)) and not _DATE.fullmatch(cell)


@dataclass(frozen=True)
class Notation:
    """`mark` is the decimal mark. The other one groups thousands, if the file has shown as much."""

    mark: str = "."
    certain: bool = False

    def number(self, cell: str) -> float | None:
        text = cell.strip().replace("−", "-")
        if text.lower() in _TRUTH:
            return _TRUTH[text.lower()]
        other = "," if self.mark == "." else "."
        groups = f"[{_GAP}{other if self.certain else ''}]"
        if re.fullmatch(
            rf"[+-]?[1-9][0-9]{{0,2}}({groups}[0-9]{{3}})+([{self.mark}][0-9]*)?", text
        ):
            text = re.sub(groups, "", text)
        try:
            return None if other in text else float(text.replace(self.mark, "."))
        except ValueError:
            return None


def find_notation(cells: Iterable[str]) -> Notation:
    """By a vote of the cells that can be read in only one way, as 0,25 can and 1,250 can't."""
    point, comma = Notation(".", certain=True), Notation(",", certain=True)
    votes = [
        (point.number(cell) is not None) - (comma.number(cell) is not None)
        for cell in cells
        if "." in cell or "," in cell
    ]
    return Notation() if not any(votes) else point if sum(votes) >= 0 else comma


def reads_two_ways(cell: str) -> bool:
    return bool(_EITHER.fullmatch(cell.strip()))
