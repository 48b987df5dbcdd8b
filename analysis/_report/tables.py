"""The report's tables with no writing: from its folder, or else computed in memory."""

import contextlib

import pyarrow as pa

from pcbias._base.errors import unknown
from pcbias._conditions.user_code.code import short_name
from pcbias._store.files import Damaged
from pcbias._store.schemas import DESCRIPTIONS
from pcbias.analysis._claims.experiment import built_in_names
from pcbias.analysis._report.folder import is_current, stamp_of
from pcbias.analysis._report.schemas import SCHEMAS
from pcbias.analysis._tables.selection import Selection


class ReportTables:
    """Keeps what it has computed for as long as the store stays the same."""

    def __init__(self) -> None:
        self._stamp = ""
        self._tables: dict[str, pa.Table] = {}

    def get(self, name: str, selection: Selection) -> pa.Table:
        store, studies, inventory = selection.store, selection.studies, selection.inventory
        stamp = stamp_of(store, studies, inventory)
        # The folder lists only the figures that it has files for. It has the claims of a user's
        # latest run, and these results may be an earlier one's.
        own_claims = name == "claims" and any(s.analysis not in built_in_names() for s in studies)
        if name in SCHEMAS and name != "figures" and not own_claims and is_current(store, stamp):
            with contextlib.suppress(Damaged):
                return store.report.read_table(f"{name}.parquet")
        if stamp != self._stamp:
            # Matplotlib is slow to import.
            from pcbias.analysis._report.assessment import Drawing
            from pcbias.analysis._report.content import compute

            self._tables, self._stamp = (
                compute(store, studies, inventory, Drawing.NONE).tables,
                stamp,
            )
        if name not in self._tables:
            stored = {*DESCRIPTIONS, "members", *map(short_name, inventory.tables)} - {
                "assessments"
            }
            raise unknown("table", name, sorted({*self._tables, *stored}))
        return self._tables[name]
