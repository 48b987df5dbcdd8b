"""Computes all that a report holds."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from pcbias._store.files import Damaged
from pcbias._store.ledger import Inventory, Row
from pcbias._store.schemas import stacked
from pcbias._store.store import Store
from pcbias.analysis._claims.evidence import Evidence, Unscored
from pcbias.analysis._claims.experiment import PAPERS, built_in_names, find
from pcbias.analysis._report.assessment import Assessment, Drawing, assess
from pcbias.analysis._report.explorer import explorer_files
from pcbias.analysis._report.forecasts import Comparison, compare
from pcbias.analysis._report.kept import kept_assessment
from pcbias.analysis._report.page import Chapter, render_page
from pcbias.analysis._report.reuse import Reuse
from pcbias.analysis._report.schemas import SCHEMAS
from pcbias.analysis._tables import forecast, statistics
from pcbias.analysis._tables.repeats import without_repeats
from pcbias.analysis._tables.series import measured_series
from pcbias.analysis._tables.study import Study
from pcbias.analysis._tables.summary import Summary


@dataclass(frozen=True)
class Content:
    tables: dict[str, pa.Table]
    assessments: list[Assessment]
    chapters: list[Chapter]
    comparisons: list[Comparison]
    evidence: list[Evidence]  # Of each study.
    inventory: Inventory


def compute(
    store: Store,
    studies: list[Study],
    inventory: Inventory,
    drawing: Drawing,
    reuse: Reuse | None = None,
) -> Content:
    inventory = without_repeats(store.ledger, inventory, store.conditions())
    rows: dict[str, list[Row]] = defaultdict(list)
    summaries: dict[str, Summary] = {}
    assessments = []
    evidences = [Evidence(store, study, inventory, summaries) for study in studies]
    for evidence in evidences:
        study, found = evidence.study, evidence.statistics
        rows["effects"] += [statistics.effect_row(study.sweep, effect) for effect in found.effects]
        rows["correlations"] += statistics.correlation_rows(found)
        rows["counts"] += found.counts.values()
        rows["series"] += measured_series(study, store.ledger, inventory)
        if study.analysis in built_in_names():
            experiment = find(study.analysis)
            try:
                assessments.append(assess(experiment, evidence, drawing, reuse))
            except Damaged as error:  # Of the data's descriptions, which other studies don't need.
                note = f"This can't be assessed without {error.path}."
                assessments.append(Assessment(study, experiment.title, note))
            except Unscored as error:
                assessments.append(Assessment(study, experiment.title, str(error)))
        else:
            assessments.append(kept_assessment(study, store, inventory))
    for id, summary in summaries.items():
        stored = forecast.stored(store, id)
        for split in summary.splits:
            beside = forecast.beside_result(stored, summary, split)
            rows["loc"].append(statistics.loc_row(id, summary, split) | beside)
        rows["progress"] += statistics.progress_rows(id, summary)
    for assessment in assessments:
        study = assessment.study
        keys = {"sweep": study.sweep, "dataset": study.dataset, "data_id": study.data_id}
        rows["figures"] += [keys | vars(figure) for figure in assessment.figures]
        for name, own in assessment.rows.items():
            rows[name] += own

    chapters = _chapters([each for each in assessments if each.layout is None])
    rows["claims"] = [row for chapter in chapters for row in chapter.claims]
    comparisons = compare(store, inventory, drawing, reuse)
    rows["forecast"] = [row for comparison in comparisons for row in comparison.rows]
    further = defaultdict(list)
    for name, (_, table) in (item for chapter in chapters for item in chapter.tables.items()):
        further[name].append(table)
    tables = {name: stacked(parts) for name, parts in further.items()}
    tables |= {name: pa.Table.from_pylist(rows[name], schema) for name, schema in SCHEMAS.items()}
    return Content(tables, assessments, chapters, comparisons, evidences, inventory)


def files_of(
    store: Store, content: Content, drawing: Drawing, reuse: Reuse
) -> Iterator[tuple[str, bytes]]:
    """Each file's path and bytes, but for the tables."""
    figures = [figure for each in content.assessments for figure in each.figures]
    figures += [each.figure for each in content.comparisons if each.figure]
    yield from {f"{f.path}.{kind}": file for f in figures for kind, file in f.files.items()}.items()
    explored = [each for each in content.evidence if each.statistics.summaries]
    loc = content.tables["loc"].to_pylist()
    yield from explorer_files(explored, loc, drawing is Drawing.ALL, reuse)
    laid_out = [each for each in content.assessments if each.layout]
    studies = [each.study for each in explored]
    page = render_page(
        content.chapters, content.comparisons, laid_out, studies, content.inventory, loc
    )
    yield "index.html", page.encode()


def _chapters(assessments: list[Assessment]) -> list[Chapter]:
    """One for each sweep: users' own first, and then the papers' in their order."""
    sweeps = defaultdict(list)
    for each in assessments:
        sweeps[each.study.sweep, each.study.analysis].append(each)
    places = {name: i for i, name in enumerate(PAPERS)}
    return [Chapter(sweeps[key]) for key in sorted(sweeps, key=lambda key: places.get(key[1], -1))]
