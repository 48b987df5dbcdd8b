"""What each MLflow run should hold: its name, parameters, metrics and status.

The metrics are those that the derived tables declare.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pcbias._conditions.condition import digest
from pcbias._conditions.naming import choices
from pcbias._conditions.rules import format_value
from pcbias._store.inventory import Inventory
from pcbias._store.running import Activity
from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias.analysis._claims.setting_findings import PLAIN
from pcbias.analysis._report.folder import read_table
from pcbias.analysis._tables.declaration import DerivedTable
from pcbias.analysis._tables.derived import derived_tables
from pcbias.analysis._tables.derived.conditions import COUNTS
from pcbias.analysis._tables.study import Study

Point = tuple[str, float, int]  # A metric's name, value and step.
_LONGEST_NAME, _LONGEST_PARAM = 230, 6000  # Characters, within MLflow's limits.
_SEEN = 32  # The characters of a name that MLflow's legends and headings have room for.


@dataclass(frozen=True)
class RunContent:
    study: Study
    condition: str
    name: str
    params: dict[str, str]
    metrics: list[Point]
    status: str
    progress: str
    seconds: float  # That its members took to train.

    @property
    def stamp(self) -> str:
        """A hash of the metrics, to ten digits, and of the parameters' names."""
        metrics = sorted((key, step, f"{value:.10g}") for key, value, step in self.metrics)
        return digest({"metrics": metrics, "params": sorted(self.params)})


def tables_with_metrics() -> list[DerivedTable]:
    return [table for table in derived_tables().values() if table.metrics and table.in_report]


def reported_contents(
    store: Store, studies: list[Study], running: Sequence[Activity] = ()
) -> Iterator[RunContent]:
    """From the tables of the store's report."""
    ids = [id for study in studies for id in study.conditions]
    tables = {table.name: read_table(store, table.name, ids) for table in tables_with_metrics()}
    return run_contents(studies, tables, running, store.inventory_of(ids))


def run_contents(
    studies: list[Study],
    tables: Mapping[str, list[Row]],
    running: Sequence[Activity],
    inventory: Inventory,
) -> Iterator[RunContent]:
    """`tables` has the rows of derived tables, by name. A condition with no counts has no run."""
    # By sweep and condition. Those of a row with no sweep go to the condition's run in every sweep.
    points: dict[tuple[str | None, str], list[Point]] = defaultdict(list)
    for name, rows in tables.items():
        for row in rows:
            points[row.get("sweep"), row["condition"]] += derived_tables()[name].metrics_of(row)
    counts = {(row["sweep"], row["condition"]): row for row in tables[COUNTS.name]}
    for study in studies:
        names = run_names(study)
        for id, condition in study.conditions.items():
            if count := counts.get((study.sweep, id)):
                settings = condition.settings().items()
                params = _of_the_data(study) | {
                    k: format_value(v)[:_LONGEST_PARAM] for k, v in settings
                }
                metrics = points[None, id] + points[study.sweep, id]
                state = _state(id, count, study.rows[id]["members"], running)
                seconds = sum(row["seconds"] or 0 for row in inventory.members[id].values())
                yield RunContent(study, id, names[id], params, metrics, *state, seconds)


def progress_tag(share: float) -> str:
    """Rounded down to 5%, so that the tag is seldom rewritten."""
    return f"{int(share * 20 + 1e-6) * 5}%"


def _state(id: str, count: Row, asked: int, running: Sequence[Activity]) -> tuple[str, str]:
    """MLflow's status, and how much of the ensemble is trained."""
    if not (left := count["missing"] + count["failed"]):
        return "FINISHED", progress_tag(1)
    share = 1 - left / max(asked, left)
    run = next((each for each in running if id in each.conditions), None)
    if run and (count["missing"] or run.conditions[id] < 1):
        status = "RUNNING" if run.has_started(id) else "SCHEDULED"
        return status, progress_tag(max(share, run.conditions[id]))
    return "FAILED" if count["failed"] else "KILLED", progress_tag(share)


def run_names(study: Study) -> dict[str, str]:
    """The settings come first, since MLflow shows only the start of a name."""
    names = {id: study.name(id) for id in study.conditions}
    if max(map(len, names.values()), default=0) > _SEEN:
        # A setting that only some conditions have, such as amplify_to, seldom tells two apart.
        rows = zip(study.headings, *map(study.row_of, names), strict=True)
        for keys in ([key for key, *values in rows if all(values)], study.headings):
            short = {id: _shortened(study, id, keys) for id in names}
            if len({*short.values()}) == len(names):
                names = short
                break
    names = {id: f"{name} on {study.label}"[:_LONGEST_NAME] for id, name in names.items()}
    alike = Counter(names.values())
    return {id: name + f" {id}" * (alike[name] > 1) for id, name in names.items()}


def _shortened(study: Study, id: str, keys: list[str]) -> str:
    """Such as `depth=2 zca top lr=0.1`: a choice stands alone, and what does nothing is omitted."""
    settings = zip(study.headings, study.row_of(id), strict=True)
    active = ((k, v) for k, v in settings if k in keys and v and v not in PLAIN)
    return " ".join(v if v in choices(key) else f"{key}={v}" for key, v in active) or "plain"


def _of_the_data(study: Study) -> dict[str, str]:
    params = {"dataset": study.dataset, "data_id": study.data_id}
    if study.data:
        params |= {"train_examples": str(study.data["train"]), "input_size": study.input_size}
        params |= {"classes": str(len(study.data["classes"]))}
    return params
