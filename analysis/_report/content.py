"""What a report holds, apart from its images: the experiments' outputs, and the tables."""

import functools
from collections import defaultdict
from collections.abc import Callable

import pyarrow as pa

from pcbias._store.files import Damaged
from pcbias._store.schemas import Row, stacked
from pcbias.analysis._claims.experiment import PAPERS, built_in_names, find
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
        self.assessments = [_assess(each, drawer(each.study)) for each in selection.evidence]

    @property
    def explored(self) -> list[Evidence]:
        """The studies that have trained classifiers, and so get the interactive views."""
        return [each for each in self.selection.evidence if each.summaries]

    @functools.cached_property
    def chapters(self) -> list[Chapter]:
        """Of the sweeps with no layout of their own: users' first, then the papers' in order."""
        sweeps = defaultdict(list)
        for each in (each for each in self.assessments if not each.layout):
            sweeps[each.study.sweep, each.study.analysis].append(each)
        places = {name: i for i, name in enumerate(PAPERS)}
        return [Chapter(sweeps[key]) for key in sorted(sweeps, key=lambda k: places.get(k[1], -1))]

    @functools.cached_property
    def experiment_tables(self) -> dict[str, pa.Table]:
        """The experiments' own tables, and the derived tables to which they add rows."""
        rows, own = defaultdict[str, list[Row]](list), defaultdict(list)
        for each in self.assessments:
            rows["figures"] += [each.study.keys | vars(figure) for figure in each.figures]
            for name, given in each.rows.items():
                rows[name] += given
        for chapter in self.chapters:
            rows["claims"] += chapter.claims
            for name, (_, table) in chapter.tables.items():
                own[name].append(table)
        filled = (table for table in derived_tables().values() if table.from_experiments)
        tables = {table.name: table.compute(self.selection, rows[table.name]) for table in filled}
        return {name: stacked(parts) for name, parts in own.items()} | tables

    def table(self, name: str) -> pa.Table:
        if name in self.experiment_tables:
            return self.experiment_tables[name]
        return derived_tables()[name].compute(self.selection)

    @functools.cached_property
    def tables(self) -> dict[str, pa.Table]:
        """Every table of the report's folder."""
        declared = (name for name, table in derived_tables().items() if table.in_report)
        return {name: self.table(name) for name in {*declared, *self.experiment_tables}}


def _assess(evidence: Evidence, on_figure: OnFigure | None) -> Assessment:
    study = evidence.study
    if study.analysis not in built_in_names():
        return stored_assessment(evidence)
    experiment = find(study.analysis)
    try:
        return assess(experiment, evidence, on_figure)
    except Damaged as error:  # A file about this study's data. Other studies don't need it.
        return Assessment(study, experiment.title, f"This can't be assessed without {error.path}.")
    except Unscored as error:
        return Assessment(study, experiment.title, str(error))
