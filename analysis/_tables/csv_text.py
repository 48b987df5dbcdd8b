"""Tables as CSV in which text stays text, even in a spreadsheet."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"  # What a spreadsheet would evaluate.
_NUMBER = r"^[+\-]?[0-9]+(\.[0-9]+)?$"


def as_csv(table: pa.Table) -> bytes:
    pyarrow.csv.write_csv(without_formulas(table), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


def without_formulas(table: pa.Table) -> pa.Table:
    """Put an apostrophe before any text that a spreadsheet would take for a formula."""
    for i, column in enumerate(table.columns):
        if pa.types.is_string(column.type):
            found = (pc.match_substring_regex(column, pattern) for pattern in (_FORMULA, _NUMBER))
            quoted = pc.binary_join_element_wise("'", column, "")
            table = table.set_column(
                i, table.field(i), pc.if_else(pc.and_not(*found), quoted, column)
            )
    return table
