"""Runs each experiment's script on its studies, for the scoreboard and the figures.

A script has `CLAIMS`, and `assess(evidence)`, which yields the things in `_outputs`.
"""

import importlib
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from pcbias._store.ledger import Inventory, Row
from pcbias._store.store import Store
from pcbias._sweep import EXPERIMENTS
from pcbias.analysis._claims.claim import Result
from pcbias.analysis._claims.evidence import Evidence
from pcbias.analysis._claims.outputs import Picture, Series, Table
from pcbias.analysis._drawing import Drawn, save
from pcbias.analysis._read.study import Study

_MOST_ALIKE = 6  # Figures of one name in a study, short of --all-figures.


@dataclass
class Experiment:
    sweep: str
    title: str
    studies: list[Study]
    claims: list[Row] = field(default_factory=list)
    figures: list[Drawn] = field(default_factory=list)
    tables: dict[str, Table] = field(default_factory=dict)
    series: list[Row] = field(default_factory=list)

    def add_table(self, table: Table, study: Study) -> None:
        rows = self.tables.setdefault(table.name, Table(table.name, table.caption, [])).rows
        for row in table.rows:
            known = {
                k: None if isinstance(v, float) and math.isnan(v) else v for k, v in row.items()
            }
            rows.append({"sweep": study.sweep, "dataset": study.dataset, **known})

    def add_series(self, series: Series) -> None:
        keys = {"condition": series.condition, "name": series.name}
        points = zip(series.steps.tolist(), series.values.tolist(), strict=True)
        self.series += [keys | {"step": step, "value": value} for step, value in points]


def assess(
    studies: list[Study], store: Store, inventory: Inventory, all_figures: bool
) -> list[Experiment]:
    """In the order of the papers."""
    sweeps = defaultdict(list)
    for study in studies:
        if study.analysis in EXPERIMENTS:
            sweeps[study.sweep, study.analysis].append(study)
    ordered = sorted(sweeps.values(), key=lambda own: [*EXPERIMENTS].index(own[0].analysis))
    return [_assess(own, store, inventory, all_figures) for own in ordered]


def _assess(
    studies: list[Study], store: Store, inventory: Inventory, all_figures: bool
) -> Experiment:
    script = importlib.import_module(f"pcbias.analysis.{studies[0].analysis}")
    experiment = Experiment(studies[0].sweep, str(script.__doc__).splitlines()[0], studies)
    results: list[Result] = []
    for study in studies:
        drawn: Counter[str] = Counter()
        for item in script.assess(Evidence(store, study, inventory)):
            match item:
                case Result():
                    results.append(item)
                case Table():
                    experiment.add_table(item, study)
                case Series():
                    experiment.add_series(item)
                case Picture() if all_figures or drawn[item.name] < _MOST_ALIKE:
                    drawn[item.name] += 1
                    again = f"-{drawn[item.name]}" if drawn[item.name] > 1 else ""
                    name = f"figures/{study.slug}-{item.name}{again}"
                    experiment.figures.append(
                        Drawn(name, item.caption, save(store, name, item.draw))
                    )
    for claim in script.CLAIMS:
        found = [result for result in results if result.claim is claim] or [claim.unmeasured()]
        experiment.claims += [result.row(experiment.sweep) for result in found]
    return experiment
