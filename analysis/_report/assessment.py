"""Runs an experiment on one study, and gathers what it yields."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from typing import Any

import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._conditions.user_code.calling import blamed
from pcbias._store.ledger import Row
from pcbias._store.schemas import stacked
from pcbias.analysis._claims.claim import Claim, Result
from pcbias.analysis._claims.evidence import Evidence
from pcbias.analysis._claims.experiment import Experiment
from pcbias.analysis._claims.outputs import (
    Card,
    Gallery,
    Layout,
    Output,
    Picture,
    Rows,
    Series,
    Table,
    as_arrow,
)
from pcbias.analysis._figures.style import render
from pcbias.analysis._report.cards import Files, card_drawer
from pcbias.analysis._report.folder import figure_path
from pcbias.analysis._report.reuse import Reuse, results_of
from pcbias.analysis._report.schemas import refuse_our_table_names
from pcbias.analysis._tables.study import Study

_MOST_ALIKE = 6  # Figures of one name in a study, short of --all-figures.


class Drawing(Enum):
    NONE = 0  # Figures are listed, and have no files.
    USUAL = 1
    ALL = 2


@dataclass(frozen=True)
class Drawn:
    name: str
    path: str  # In the report, less the suffix.
    caption: str
    files: dict[str, bytes]  # By suffix.
    condition: str | None = None


@dataclass
class Assessment:
    study: Study
    title: str
    note: str = ""
    claims: list[Row] = field(default_factory=list)  # Each with its claim's `place` in the list.
    figures: list[Drawn] = field(default_factory=list)
    tables: dict[str, tuple[str, pa.Table]] = field(default_factory=dict)  # With their captions.
    rows: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    galleries: list[Gallery] = field(default_factory=list)
    layout: Layout | None = None

    def add_table(self, name: str, caption: str, table: pa.Table) -> None:
        if name in self.tables:
            caption, table = self.tables[name][0], stacked([self.tables[name][1], table])
        self.tables[name] = caption, table


def explained(experiment: Experiment) -> contextlib.AbstractContextManager[None]:
    """Errors in a user's experiment name it and its line. Ours keep their traceback."""
    if experiment.built_in:
        return contextlib.nullcontext()
    return blamed(f"The experiment {experiment.name}", "The members are stored.")


def outputs(experiment: Experiment, evidence: Evidence) -> Iterator[tuple[Output, str, int]]:
    """With a picture, its name in the report and how many have had that name."""
    alike: Counter[str] = Counter()
    found: Any = experiment(evidence)
    if found is None:
        raise InputError("it gives nothing. Yield what Claim.judge returns, a Picture or a Table")
    for item in [found] if isinstance(found, Output) else found:
        if not isinstance(item, Output):
            raise InputError(
                f"it gives a {type(item).__name__}. Yield what Claim.judge returns, a Picture or "
                "a Table"
            )
        if not isinstance(item, Picture):
            yield item, "", 0
            continue
        alike[item.name] += 1
        number = alike[item.name]
        yield item, item.name + f"-{number}" * (number > 1), number


def drawn(reuse: Reuse, shows: object, path: str, files: Callable[[], Files]) -> Files:
    """A figure's files, which are rendered unless the report has them."""

    def make() -> dict[str, bytes]:
        return {f"{path}.{suffix}": file for suffix, file in files().items()}

    return {name.rpartition(".")[2]: file for name, file in reuse.get([path, shows], make).items()}


def assess(
    experiment: Experiment, evidence: Evidence, drawing: Drawing, reuse: Reuse | None = None
) -> Assessment:
    study, inventory, results = evidence.study, evidence.inventory, []
    files = evidence.store.files
    foreseen = sorted(name for name in files.sizes("loc_forecasts") if name[:16] in study.rows)
    scored = files.sizes("examples", study.data_id), foreseen
    whole = list(study.rows.values()), scored, results_of(study, inventory, study.conditions)
    found, reuse = Assessment(study, experiment.title), reuse or Reuse()
    cards: list[tuple[Drawn, Future[Files] | None]] = []

    def draw(item: Picture, name: str) -> None:
        path, files = figure_path(study, name), {}
        if drawing is not Drawing.NONE:
            files = drawn(reuse, (item.caption, whole), path, partial(render, item.draw))
        found.figures.append(Drawn(name, path, item.caption, files))

    def start(card: Card) -> None:
        id = card.condition
        listed = Drawn("condition", figure_path(study, "condition", id), study.name(id), {}, id)
        shows = listed.caption, results_of(study, inventory, [id])
        kept = partial(drawn, reuse, shows, listed.path)
        cards.append((listed, None if drawing is Drawing.NONE else drawer.start(card, kept)))

    with explained(experiment), card_drawer(len(study.conditions)) as drawer:
        for item, name, number in outputs(experiment, evidence):
            match item:
                case Result():
                    results.append(item)
                case Picture() if drawing is not Drawing.USUAL or number <= _MOST_ALIKE:
                    draw(item, name)
                case Card() if drawing is not Drawing.USUAL or item.essential:
                    start(item)
                case Table():
                    refuse_our_table_names("its table", item.name)
                    rows = as_arrow(item, sweep=study.sweep, dataset=study.dataset)
                    found.add_table(item.name, item.caption, rows)
                case Series():
                    keys = {"sweep": study.sweep, "condition": item.condition, "name": item.name}
                    points = zip(item.steps.tolist(), item.values.tolist(), strict=True)
                    found.rows["series"] += [keys | {"step": s, "value": v} for s, v in points]
                case Rows():
                    found.rows[item.table] += item.rows
                case Gallery():
                    found.galleries.append(item)
                case Layout():
                    found.layout = item
        found.figures += [
            replace(each, files=made.result()) if made else each for each, made in cards
        ]
    found.claims = list(_claim_rows(experiment, results, study.sweep))
    return found


def _claim_rows(experiment: Experiment, results: list[Result], sweep: str) -> Iterator[Row]:
    claims: dict[int, Claim] = {id(c): c for c in (*experiment.claims, *(r.claim for r in results))}
    for place, claim in enumerate(claims.values()):
        own = [result for result in results if result.claim is claim] or [claim.unmeasured()]
        yield from (result.row(sweep) | {"place": place} for result in own)
