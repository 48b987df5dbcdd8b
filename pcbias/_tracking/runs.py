"""What each MLflow run should hold, read from the report's tables."""

import operator
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pcbias._spec.naming import format_value
from pcbias._spec.settings import digest
from pcbias._store.ledger import Row
from pcbias._store.store import Store
from pcbias.analysis._read.study import Study
from pcbias.analysis._report.folder import figure_path, read_table

FIGURES = ("condition.png", "sweep.png")
_FINAL = {
    "r": "loc",
    "r_low": "loc_low",
    "r_high": "loc_high",
    "r_fastest": "loc_fastest",
    "r_fastest_low": "loc_fastest_low",
    "r_fastest_high": "loc_fastest_high",
}
_BY_EPOCH = {"accuracy": "accuracy", "loss": "loss", "r": "loc_by_epoch"}


@dataclass(frozen=True)
class RunView:
    sweep: str
    condition: str
    name: str
    params: dict[str, str]
    metrics: list[tuple[str, float, int]]  # Key, value and step.
    status: str
    figures: dict[str, str]  # From each artifact's name to its path in the report.

    @property
    def stamp(self) -> str:
        """Changes when the run's numbers do, or it gains a parameter."""
        return digest(
            {"metrics": self.metrics, "status": self.status, "params": sorted(self.params)}
        )


def views(store: Store, studies: list[Study]) -> Iterator[RunView]:
    final, progress = (
        _grouped(read_table(store, name), "condition") for name in ("loc", "progress")
    )
    series = _grouped(read_table(store, "series"), "sweep", "condition")
    drawn = _grouped(read_table(store, "figures"), "sweep", "data_id")
    counts = {(row["sweep"], row["condition"]): row for row in read_table(store, "counts")}
    for study in studies:
        for id, condition in study.conditions.items():
            if (count := counts.get((study.sweep, id))) is None:  # Newer than the report.
                continue
            metrics = [(key, count[key], 0) for key in ("members", "diverged")]
            for row in final[id]:
                prefix = "" if row["split"] == "train" else "test_"
                metrics += [(prefix + key, row[column], 0) for column, key in _FINAL.items()]
                if row["split"] == "train":
                    metrics += [(key, row[key], 0) for key in ("n_per_side", "n_for_95")]
            for row in progress[id]:
                split, epoch = row["split"], row["epoch"]
                metrics += [(f"{split}_{k}", row[column], epoch) for column, k in _BY_EPOCH.items()]
            metrics += [(row["name"], row["value"], row["step"]) for row in series[study.sweep, id]]
            settings = {key: format_value(value) for key, value in condition.settings().items()}
            figures = _figures(store, study, id, drawn[study.sweep, study.data_id])
            yield RunView(
                sweep=study.sweep,
                condition=id,
                name=f"{study.name(id)} on {study.label}"[:250],  # The UI shows only the start.
                params=_of_the_data(study) | settings,
                metrics=[metric for metric in metrics if metric[1] is not None],
                status="FAILED"
                if count["failed"]
                else "RUNNING"
                if count["missing"]
                else "FINISHED",
                figures={name: path for name, path in figures.items() if store.report.exists(path)},
            )


def _of_the_data(study: Study) -> dict[str, str]:
    params = {"dataset": study.dataset, "data_id": study.data_id}
    if study.data:
        params |= {"train_examples": str(study.data["train"]), "input_size": study.input_size}
        params |= {"classes": str(len(study.data["classes"]))}
    return params


def _figures(store: Store, study: Study, id: str, drawn: list[Row]) -> dict[str, str]:
    """Where conditions are drawn one by one, its own figure or else the study's first. Else all."""
    if any(row["condition"] for row in drawn):
        if store.report.exists(own := f"{figure_path(study, 'condition', id)}.png"):
            return {"condition.png": own}
        return {"sweep.png": f"{figure_path(study, drawn[0]['name'])}.png"}
    return {f"{row['name']}.png": f"{figure_path(study, row['name'])}.png" for row in drawn}


def _grouped(rows: list[Row], *keys: str) -> dict[object, list[Row]]:
    grouped, key = defaultdict(list), operator.itemgetter(*keys)
    for row in rows:
        grouped[key(row)].append(row)
    return grouped
