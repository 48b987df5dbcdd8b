"""A user's experiment in the store: its outputs are kept, so that a report needs no code."""

import contextlib
import io
import json

import pyarrow.parquet as pq

from pcbias._store.files import Damaged
from pcbias._store.ledger import Inventory, Row
from pcbias._store.schemas import from_rows
from pcbias._store.store import Store
from pcbias.analysis._claims.evidence import Evidence
from pcbias.analysis._claims.experiment import Experiment
from pcbias.analysis._claims.outputs import checked_name
from pcbias.analysis._report.assessment import Assessment, Drawing, Drawn, assess
from pcbias.analysis._report.folder import figure_path
from pcbias.analysis._tables.repeats import without_repeats
from pcbias.analysis._tables.study import Study

_TABLE = "assessments"
_REMEDY = "Run the sweep from its file to assess it"


def assess_and_keep(
    experiment: Experiment, study: Study, store: Store, inventory: Inventory
) -> None:
    inventory = without_repeats(store.ledger, inventory, study.rows)
    found = assess(experiment, Evidence(store, study, inventory), Drawing.ALL)
    members = _members(study, inventory)
    about = json.dumps({"members": members, "claims": found.claims}).encode()
    parts = [("experiment", experiment.label, found.title, about)]
    for figure in found.figures:
        parts += [(kind, figure.name, figure.caption, file) for kind, file in figure.files.items()]
    for name, (caption, table) in found.tables.items():
        pq.write_table(table, buffer := io.BytesIO())
        parts.append(("table", name, caption, buffer.getvalue()))
    keys = {"sweep": study.sweep, "data_id": study.data_id, "members": sum(members.values())}
    columns = "kind", "name", "caption", "content"
    rows = [keys | dict(zip(columns, part, strict=True)) for part in parts]
    if rows != _rows(study, store):
        store.replace(_TABLE, _id(study), from_rows(_TABLE, rows))


def kept_assessment(study: Study, store: Store, inventory: Inventory) -> Assessment:
    rows = _rows(study, store)
    if not rows or rows[0]["name"] != study.analysis:
        name = study.analysis.rpartition(":")[2]
        return Assessment(study, name, f"The store has no outputs of this experiment. {_REMEDY}.")
    about = json.loads(rows[0]["content"])
    found = Assessment(study, rows[0]["caption"], claims=about["claims"])
    then = about["members"]
    for id, members in _members(study, inventory).items():
        if (id in then or study.rows[id]["latest"]) and members != then.get(id, 0):
            found.note = f"The ensembles have changed since this was assessed. {_REMEDY} again."
    figures: dict[str, Drawn] = {}
    for row in rows[1:]:
        # A store may come from anyone, and these names become files'.
        kind, name, caption = row["kind"], checked_name(row["name"][:64]), row["caption"]
        if kind == "table":
            found.add_table(name, caption, pq.ParquetFile(io.BytesIO(row["content"])).read())
        elif kind in ("png", "pdf"):
            figure = figures.setdefault(name, Drawn(name, figure_path(study, name), caption, {}))
            figure.files[kind] = row["content"]
    found.figures = list(figures.values())
    return found


def _id(study: Study) -> str:
    return f"{study.sweep}-{study.data_id}"


def _rows(study: Study, store: Store) -> list[Row]:
    with contextlib.suppress(Damaged):  # Absent, or named by the survey. A run writes it again.
        return store.described(_TABLE, _id(study)).to_pylist()
    return []


def _members(study: Study, inventory: Inventory) -> dict[str, int]:
    return {id: len(inventory.measured(id, row["measurements"])) for id, row in study.rows.items()}
