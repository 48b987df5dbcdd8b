"""What each MLflow run should hold, from rows like those of the report's tables."""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pcbias._conditions.naming import format_value
from pcbias._conditions.settings import digest
from pcbias._store.activity import Activity
from pcbias._store.ledger import Row
from pcbias.analysis._tables.study import Study

TABLES = "loc", "progress", "series", "counts"
NUMBERS_TAG = "pcbias.numbers"  # The `stamp` of the numbers that a run has.
_FINAL = {
    "r": "loc",
    "r_low": "loc_low",
    "r_high": "loc_high",
    "r_fastest": "loc_fastest",
    "r_fastest_low": "loc_fastest_low",
    "r_fastest_high": "loc_fastest_high",
    "r_forecast": "loc_forecast",
}
_BY_EPOCH = {"accuracy": "accuracy", "loss": "loss", "r": "loc_by_epoch"}
_LONGEST_NAME, _LONGEST_PARAM = 230, 6000


@dataclass(frozen=True)
class RunView:
    study: Study
    condition: str
    name: str
    params: dict[str, str]
    metrics: list[tuple[str, float, int]]  # Key, value and step.
    status: str
    progress: str

    @property
    def stamp(self) -> str:
        """Changes when the run's numbers do, or it gains a parameter. Rounding is no change."""
        metrics = sorted((key, step, f"{value:.10g}") for key, value, step in self.metrics)
        return digest({"metrics": metrics, "params": sorted(self.params)})


def views(
    studies: list[Study], tables: Mapping[str, list[Row]], running: Sequence[Activity]
) -> Iterator[RunView]:
    """For the conditions that have a row in `counts`."""
    final, progress = (grouped(tables[name], "condition") for name in ("loc", "progress"))
    series = grouped(tables["series"], "sweep", "condition")
    counts = {(row["sweep"], row["condition"]): row for row in tables["counts"]}
    for study in studies:
        names = _names(study)
        for id, condition in study.conditions.items():
            if (count := counts.get((study.sweep, id))) is None:
                continue
            metrics = [(key, count[key], 0) for key in ("members", "diverged")]
            for row in final[id]:
                prefix = "" if row["split"] == "train" else "test_"
                metrics += [(prefix + key, row.get(column), 0) for column, key in _FINAL.items()]
                if row["split"] == "train":
                    metrics += [(key, row[key], 0) for key in ("n_per_side", "n_for_95")]
            for row in progress[id]:
                split, epoch = row["split"], row["epoch"]
                metrics += [(f"{split}_{k}", row[column], epoch) for column, k in _BY_EPOCH.items()]
            metrics += [(row["name"], row["value"], row["step"]) for row in series[study.sweep, id]]
            settings = {
                k: format_value(v)[:_LONGEST_PARAM] for k, v in condition.settings().items()
            }
            found = [(key, float(value), step) for key, value, step in metrics if value is not None]
            state = _state(id, count, study.rows[id]["members"], running)
            yield RunView(study, id, names[id], _of_the_data(study) | settings, found, *state)


def progress_tag(share: float) -> str:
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


def _names(study: Study) -> dict[str, str]:
    """The settings come first, since the table shows only the start of a name."""
    names = {id: f"{study.name(id)} on {study.label}"[:_LONGEST_NAME] for id in study.conditions}
    alike = Counter(names.values())
    return {id: name + f" {id}" * (alike[name] > 1) for id, name in names.items()}


def _of_the_data(study: Study) -> dict[str, str]:
    params = {"dataset": study.dataset, "data_id": study.data_id}
    if study.data:
        params |= {"train_examples": str(study.data["train"]), "input_size": study.input_size}
        params |= {"classes": str(len(study.data["classes"]))}
    return params


def grouped(rows: list[Row], *keys: str) -> dict[object, list[Row]]:
    found, key = defaultdict(list), operator.itemgetter(*keys)
    for row in rows:
        found[key(row)].append(row)
    return found
