"""Runs each experiment's script on its studies, for the scoreboard and the figures.

A script has `CLAIMS`, and `assess(evidence)`, which yields results and pictures.
"""

import importlib
from collections import Counter, defaultdict
from dataclasses import dataclass

from pcbias._store.ledger import Inventory, Row
from pcbias._store.store import Store
from pcbias._sweep import EXPERIMENTS
from pcbias.analysis._claims import Result
from pcbias.analysis._drawing import Drawn, save
from pcbias.analysis._evidence import Evidence
from pcbias.analysis._plots import Picture
from pcbias.analysis._study import Study

_MOST_ALIKE = 6  # Figures of one name in a study, short of --all-figures.


@dataclass(frozen=True)
class Experiment:
    sweep: str
    title: str
    studies: list[Study]
    claims: list[Row]
    figures: list[Drawn]


def assess(
    studies: list[Study], store: Store, inventory: Inventory, all_figures: bool
) -> list[Experiment]:
    """In the order of the papers."""
    sweeps = defaultdict(list)
    for study in studies:
        if study.analysis in EXPERIMENTS:
            sweeps[study.sweep].append(study)
    ordered = sorted(sweeps.values(), key=lambda own: EXPERIMENTS.index(own[0].analysis))
    return [_assess(own, store, inventory, all_figures) for own in ordered]


def _assess(
    studies: list[Study], store: Store, inventory: Inventory, all_figures: bool
) -> Experiment:
    script = importlib.import_module(f"pcbias.analysis.{studies[0].analysis}")
    results: list[Result] = []
    figures = []
    for study in studies:
        drawn: Counter[str] = Counter()
        for item in script.assess(Evidence(store, study, inventory)):
            if not isinstance(item, Picture):
                results.append(item)
            elif drawn[item.name] < _MOST_ALIKE or all_figures:
                drawn[item.name] += 1
                name = f"figures/{study.slug}-{item.name}"
                name += f"-{drawn[item.name]}" if drawn[item.name] > 1 else ""
                figures.append(Drawn(name, item.caption, save(store, name, item.draw)))
    sweep = studies[0].sweep
    rows = [
        result.row(sweep)
        for claim in script.CLAIMS
        for result in [r for r in results if r.claim is claim] or [claim.unmeasured()]
    ]
    return Experiment(sweep, str(script.__doc__).splitlines()[0], studies, rows, figures)
