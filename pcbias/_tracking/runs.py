"""What each MLflow run should hold, read from the report's tables."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pcbias._spec.settings import digest, format_value
from pcbias._store.ledger import Row
from pcbias._store.store import Store
from pcbias.analysis._read.study import Study
from pcbias.analysis._report.folder import read_table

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
        """Changes when the run's numbers do."""
        return digest({"metrics": self.metrics, "status": self.status})


def views(store: Store, studies: list[Study]) -> Iterator[RunView]:
    names = ("loc", "progress", "series")
    final, progress, series = (_by_condition(read_table(store, name)) for name in names)
    counts = {(row["sweep"], row["condition"]): row for row in read_table(store, "counts")}
    drawn = store.report.sizes("conditions")
    shared = sorted(name for name in store.report.sizes("figures") if name.endswith(".png"))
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
            metrics += [(row["name"], row["value"], row["step"]) for row in series[id]]
            settings = {key: format_value(value) for key, value in condition.settings().items()}
            if study.analysis != "loc":
                own = (name for name in shared if name.startswith(f"{study.slug}-"))
                figures = {name[len(study.slug) + 1 :]: f"figures/{name}" for name in own}
            elif f"{id}.png" in drawn:
                figures = {"condition.png": f"conditions/{id}.png"}
            else:
                figures = {"sweep.png": f"figures/{study.slug}-loc.png"}
            yield RunView(
                sweep=study.sweep,
                condition=id,
                name=f"{study.name(id)} ({study.dataset})"[:250],  # The UI shows only the start.
                params={"dataset": study.dataset, **settings},
                metrics=[metric for metric in metrics if metric[1] is not None],
                status="FAILED"
                if count["failed"]
                else "RUNNING"
                if count["missing"]
                else "FINISHED",
                figures={name: path for name, path in figures.items() if store.report.exists(path)},
            )


def _by_condition(rows: list[Row]) -> dict[str, list[Row]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["condition"]].append(row)
    return grouped
