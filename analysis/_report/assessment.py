"""Runs an experiment on one study, and gathers what it yields."""

import contextlib
import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._conditions.naming import names_of_sets
from pcbias._conditions.user_code.calling import blamed
from pcbias._store.schemas import Row, stacked
from pcbias.analysis._claims.claim import UNDECIDED, Claim, Result, conclusion
from pcbias.analysis._claims.experiment import HYPOTHESES, Experiment, built_in_names
from pcbias.analysis._claims.outputs import (
    Card,
    Gallery,
    Layout,
    Output,
    Picture,
    Plot,
    Review,
    Rows,
    Series,
    Table,
    as_arrow,
)
from pcbias.analysis._tables.derived import refuse_our_table_names
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.study import Study

MOST_ALIKE = 6  # Figures with one name that are drawn without --all-figures.
_WHAT_TO_YIELD = "Yield what Claim.judge returns, a Picture or a Table"


@dataclass(frozen=True)
class ListedFigure:
    """A figure that the report can draw."""

    name: str
    path: str  # In the report's folder, without the suffix.
    caption: str
    main: bool = True  # Whether it is drawn without --all-figures.
    condition: str | None = None  # Set if it shows a single condition.
    data: Callable[[], pa.Table] | None = None  # For its CSV file.


# Called with a figure and its `draw`, while the experiment is paused at that `yield`.
OnFigure = Callable[[ListedFigure, Any], None]


@dataclass
class Assessment:
    """What an experiment yielded on one study."""

    study: Study
    experiment: str  # Its label.
    title: str
    note: str = ""
    claims: list[Row] = field(default_factory=list)  # Each with its claim's `place` in the list.
    figures: list[ListedFigure] = field(default_factory=list)
    images: dict[str, bytes] = field(default_factory=dict)  # A user's stored figures, by path.
    tables: dict[str, tuple[str, pa.Table]] = field(default_factory=dict)  # With their captions.
    rows: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    galleries: list[Gallery] = field(default_factory=list)
    reviews: list[Review] = field(default_factory=list)
    layout: Layout | None = None

    def add_table(self, name: str, caption: str, table: pa.Table) -> None:
        if name in self.tables:
            caption, table = self.tables[name][0], stacked([self.tables[name][1], table])
        self.tables[name] = caption, table


@dataclass(frozen=True)
class Chapter:
    """One sweep's experiment, over all its datasets."""

    assessments: list[Assessment]

    @property
    def sweep(self) -> str:
        return self.assessments[0].study.sweep

    @property
    def figures(self) -> list[ListedFigure]:
        return [figure for each in self.assessments for figure in each.figures]

    @functools.cached_property
    def claims(self) -> list[Row]:
        """A claim that no dataset could measure gets one row, which says so."""
        by_claim = defaultdict(list)
        for row in (row for each in self.assessments for row in each.claims):
            by_claim[row["place"], row["claim"]].append(row)
        kept = ([r for r in own if r["data_id"]] or own[:1] for _, own in sorted(by_claim.items()))
        ours = self.assessments[0].experiment in {*built_in_names()} - {*HYPOTHESES}
        return [row | {"conclusion": conclusion(row, ours)} for own in kept for row in own]

    @functools.cached_property
    def tables(self) -> dict[str, tuple[str, pa.Table]]:
        merged = Assessment(self.assessments[0].study, "", "")
        for each in self.assessments:
            for name, (caption, table) in each.tables.items():
                merged.add_table(name, caption, table)
        return merged.tables


def assess(
    experiment: Experiment,
    evidence: Evidence,
    on_figure: OnFigure | None = None,
    taken: Container[str] = (),
) -> Assessment:
    """Figures are only listed, unless `on_figure` draws them.

    `taken` has the paths of another experiment's figures of this study.
    """
    study, results = evidence.study, []
    found = Assessment(study, experiment.label, experiment.title)
    with explained(experiment):
        for item, figure in outputs(experiment, evidence):
            match item:
                case Result():
                    if why := experiment.objection(item.conditions):
                        item = dataclasses.replace(item, verdict=UNDECIDED, note=why)
                    results.append(item)
                case Picture() | Card() if figure:
                    if figure.path in taken:
                        path = f"{figure.path}+{experiment.name}"
                        figure = dataclasses.replace(figure, path=path)
                    found.figures.append(figure)
                    if on_figure:
                        on_figure(figure, item.draw)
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
                case Review():
                    found.reviews.append(item)
                case Layout():
                    found.layout = item
    found.claims = list(_claim_rows(experiment, results, study.sweep))
    return found


def outputs(
    experiment: Experiment, evidence: Evidence
) -> Iterator[tuple[Output, ListedFigure | None]]:
    """Each thing that the experiment yields, with its listing if it is a figure."""
    study, alike = evidence.study, Counter[str]()
    found: Any = experiment(evidence)
    if found is None:
        raise InputError(f"it gives nothing. {_WHAT_TO_YIELD}")
    for item in [found] if isinstance(found, Output) else found:
        if isinstance(item, Picture):
            alike[item.name] += 1
            number = alike[item.name]
            name = item.name + f"-{number}" * (number > 1)
            path = figure_path(study, name)
            main, data = (item.main, item.data) if isinstance(item, Plot) else (True, None)
            main = main and number <= MOST_ALIKE
            yield item, ListedFigure(name, path, item.caption, main, data=data)
        elif isinstance(item, Card):
            id = item.condition
            path = figure_path(study, "condition", id)
            yield item, ListedFigure("condition", path, study.name(id), main=False, condition=id)
        elif isinstance(item, Output):
            yield item, None
        else:
            raise InputError(f"it gives a {type(item).__name__}. {_WHAT_TO_YIELD}")


def explained(experiment: Experiment) -> contextlib.AbstractContextManager[None]:
    """Errors in a user's experiment name it and its line. Ours keep their traceback."""
    if experiment.built_in:
        return contextlib.nullcontext()
    return blamed(f"The experiment {experiment.name}", "The members are stored.")


def figure_path(study: Study, name: str, condition: str | None = None) -> str:
    """In the report's folder, without the suffix."""
    return f"conditions/{condition}" if condition else f"figures/{study.slug}-{name}"


def _claim_rows(experiment: Experiment, results: list[Result], sweep: str) -> Iterator[Row]:
    claims: dict[int, Claim] = {id(c): c for c in (*experiment.claims, *(r.claim for r in results))}
    for place, claim in enumerate(claims.values()):
        own = [result for result in results if result.claim is claim] or [claim.unmeasured()]
        for result, settings in zip(own, _told_apart(own), strict=True):
            yield result.row(sweep) | {"settings": settings, "place": place}


def _told_apart(results: list[Result]) -> list[str]:
    """One part of a claim may suit a grid in many places. Name the settings that differ."""
    by_part = defaultdict(list)
    for result in results:
        by_part[result.part].append(result.conditions)
    names = {part: iter(names_of_sets(alike)) for part, alike in by_part.items()}
    return [next(names[result.part]) for result in results]
