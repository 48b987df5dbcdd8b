"""Stores the outputs of a user's experiment, so that a report can be written without its code."""

import io
import json
from typing import Any

import pyarrow.parquet as pq

from pcbias._store.inventory import Inventory
from pcbias._store.store import Store
from pcbias.analysis._claims.experiment import Experiment
from pcbias.analysis._claims.outputs import checked_name
from pcbias.analysis._report.assessment import Assessment, ListedFigure, assess, figure_path
from pcbias.analysis._tables.derived import is_our_table
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.selection import Selection
from pcbias.analysis._tables.study import Study

_REMEDY = "Run the sweep from its file to assess it"


def assess_and_keep(
    experiment: Experiment, study: Study, store: Store, inventory: Inventory
) -> None:
    """Run the experiment, and store its claims, tables and drawn figures."""
    from pcbias.analysis._figures import style  # Matplotlib is slow to import.

    outputs = []  # Each one's kind, name, caption and content.

    def draw(figure: ListedFigure, drawing: Any) -> None:
        for suffix, file in style.render(drawing).items():
            outputs.append((suffix, figure.name, figure.caption, file))

    (evidence,) = Selection(store, inventory, study.rows, [study]).evidence
    found, members = assess(experiment, evidence, draw), _members(evidence)
    about = json.dumps({"members": members, "claims": found.claims}).encode()
    outputs.insert(0, ("experiment", experiment.label, found.title, about))
    for name, (caption, table) in found.tables.items():
        pq.write_table(table, buffer := io.BytesIO())
        outputs.append(("table", name, caption, buffer.getvalue()))
    keys = {"sweep": study.sweep, "data_id": study.data_id, "members": sum(members.values())}
    columns = "kind", "name", "caption", "content"
    rows = [keys | dict(zip(columns, output, strict=True)) for output in outputs]
    store.set_assessment(study.sweep, study.data_id, rows)


def stored_assessment(evidence: Evidence) -> Assessment:
    """What `assess_and_keep` stored, with a note if the ensembles have changed since."""
    study = evidence.study
    rows = evidence.store.assessment(study.sweep, study.data_id)
    if not rows or rows[0]["name"] != study.analysis:
        name = study.analysis.rpartition(":")[2]
        note = f"The store has no outputs of this experiment. {_REMEDY}."
        return Assessment(study, study.analysis, name, note)
    about = json.loads(rows[0]["content"])
    found = Assessment(study, study.analysis, rows[0]["caption"], claims=about["claims"])
    then = about["members"]
    for id, members in _members(evidence).items():
        if (id in then or study.rows[id]["latest"]) and members != then.get(id, 0):
            found.note = f"The ensembles have changed since this was assessed. {_REMEDY} again."
    for row in rows[1:]:
        # A store may come from anyone, and these names become file names.
        kind, name, caption = row["kind"], checked_name(row["name"][:64]), row["caption"]
        if kind == "table":
            name += "_own" * is_our_table(name)  # It was stored before pcbias had such a table.
            found.add_table(name, caption, pq.ParquetFile(io.BytesIO(row["content"])).read())
        elif kind in ("png", "pdf", "csv"):
            figure = ListedFigure(name, figure_path(study, name), caption)
            found.images[f"{figure.path}.{kind}"] = row["content"]
            found.figures += [figure] * (kind == "png")
    return found


def _members(evidence: Evidence) -> dict[str, int]:
    rows, inventory = evidence.study.rows, evidence.inventory
    return {id: len(inventory.measured(id, row["measurements"])) for id, row in rows.items()}
