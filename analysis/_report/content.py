"""What a report holds, apart from its images: the experiments' outputs, and the tables."""

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Iterator

import pyarrow as pa

from pcbias._conditions.condition import DEFAULT_EXPERIMENT
from pcbias._store.files import Damaged
from pcbias._store.schemas import Row, stacked
from pcbias.analysis._claims.experiment import PAPERS, Experiment, built_in_names, find
from pcbias.analysis._report.assessment import Assessment, Chapter, OnFigure, assess
from pcbias.analysis._report.user_experiments import stored_assessment
from pcbias.analysis._tables.derived import derived_tables
from pcbias.analysis._tables.evidence import Evidence, Unscored
from pcbias.analysis._tables.selection import Selection
from pcbias.analysis._tables.study import Study


class Content:
    """Runs each study's experiment. `drawer` gives what is to be done with a study's figures."""

    def __init__(
        self, selection: Selection, drawer: Callable[[Study], OnFigure | None] = lambda _: None
    ) -> None:
        self.selection = selection
        self.table = functools.cache(self._table)
        self.assessments = [
            found for each in selection.evidence for found in _assessments(each, drawer(each.study))
        ]

    @property
    def explored(self) -> list[Evidence]:
        """The studies that have trained classifiers, and so get the interactive views."""
        return [each for each in self.selection.evidence if each.summaries]

    @functools.cached_property
    def chapters(self) -> list[Chapter]:
        """Of the sweeps with no layout of their own."""
        sweeps = defaultdict(list)
        for each in (each for each in self.assessments if not each.layout):
            sweeps[each.study.sweep, each.study.analysis].append(each)
        return [Chapter(sweeps[key]) for key in sorted(sweeps, key=lambda key: place_of(key[1]))]

    @functools.cached_property
    def experiment_tables(self) -> dict[str, pa.Table]:
        """The experiments' own tables, and the derived tables to which they add rows."""
        rows, own = defaultdict[str, list[Row]](list), defaultdict(list)
        for each in self.assessments:
            keys = each.study.keys | {"experiment": each.experiment}
            rows["figures"] += [keys | vars(figure) for figure in each.figures]
            for name, given in each.rows.items():
                rows[name] += given
        for chapter in self.chapters:
            rows["claims"] += chapter.claims
            for name, (_, table) in chapter.tables.items():
                own[name].append(table)
        filled = (table for table in derived_tables().values() if table.from_experiments)
        tables = {table.name: table.compute(self.selection, rows[table.name]) for table in filled}
        return {name: stacked(parts) for name, parts in own.items()} | tables

    @functools.cached_property
    def names(self) -> list[str]:
        """Of the report's tables that have rows by sweep or by condition."""
        declared = (t.name for t in derived_tables().values() if t.in_report and not t.per_store)
        return list(dict.fromkeys([*declared, *self.experiment_tables]))

    def _table(self, name: str) -> pa.Table:
        if name in self.experiment_tables:
            return self.experiment_tables[name]
        return derived_tables()[name].compute(self.selection)


def place_of(analysis: str) -> int:
    """On the page, users' experiments come first, and then the papers' in order."""
    return PAPERS.index(analysis) if analysis in PAPERS else -1


def _assessments(evidence: Evidence, on_figure: OnFigure | None) -> Iterator[Assessment]:
    """A user's experiment adds to LOC's findings and figures. A built-in one takes their place."""
    study = evidence.study
    if study.analysis in built_in_names():
        yield _assess(find(study.analysis), evidence, on_figure)
        return
    yield (users := stored_assessment(evidence))
    if study.shows_loc:
        taken = {figure.path for figure in users.figures}
        yield _assess(find(DEFAULT_EXPERIMENT), evidence, on_figure, taken)


def _assess(
    experiment: Experiment,
    evidence: Evidence,
    on_figure: OnFigure | None,
    taken: Container[str] = (),
) -> Assessment:
    try:
        return assess(experiment, evidence, on_figure, taken)
    except Damaged as error:  # A file about this study's data. Other studies don't need it.
        note = f"This can't be assessed without {error.path}."
    except Unscored as error:
        note = str(error)
    return Assessment(evidence.study, experiment.label, experiment.title, note)
