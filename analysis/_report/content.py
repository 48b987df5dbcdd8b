"""Writes a store's `report` folder: tables, figures and the page."""

from collections import defaultdict

import pyarrow as pa

from pcbias._store.ledger import Inventory, Row
from pcbias._store.schemas import SPLITS
from pcbias._store.store import Store
from pcbias.analysis._claims.findings import findings
from pcbias.analysis._drawing import draw, draw_examples
from pcbias.analysis._read import statistics as rows
from pcbias.analysis._read.study import Study
from pcbias.analysis._read.summary import Summary
from pcbias.analysis._report import assessment as _experiments
from pcbias.analysis._report import forecasts as _forecasts
from pcbias.analysis._report.page import Section, render_page
from pcbias.analysis._report.schemas import SCHEMAS


def build(store: Store, studies: list[Study], inventory: Inventory, all_figures: bool) -> None:
    for folder in ("figures", "conditions"):  # Any that isn't drawn again would be out of date.
        for name in store.report.sizes(folder):
            store.report.delete(f"{folder}/{name}")
    tables: dict[str, list[Row]] = defaultdict(list, {name: [] for name in SCHEMAS})
    summaries: dict[str, Summary] = {}
    sections = []
    for study in studies:
        analysis = rows.analyse(study, store.ledger, inventory, summaries)
        tables["effects"] += [rows.effect_row(study.sweep, effect) for effect in analysis.effects]
        tables["correlations"] += rows.correlation_rows(analysis)
        tables["counts"] += analysis.counts.values()
        if study.analysis == "loc":
            figures, cards = draw(analysis, store, inventory, all_figures)
            examples = draw_examples(analysis, store)
            sections.append(Section(analysis, findings(analysis), figures, cards, examples))
            keys = {"sweep": study.sweep, "data_id": study.data_id}
            tables["findings"] += [keys | finding._asdict() for finding in sections[-1].findings]
            tables["score_correlations"] += examples.correlations if examples else []
    for id, summary in summaries.items():
        tables["loc"] += [rows.loc_row(id, summary, s) for s in SPLITS if s in summary.splits]
        tables["progress"] += rows.progress_rows(id, summary)

    experiments = _experiments.assess(studies, store, inventory, all_figures)
    for experiment in experiments:
        tables["claims"] += experiment.claims
        tables["series"] += experiment.series
        for name, table in experiment.tables.items():
            tables[name] += table.rows
    comparisons = _forecasts.compare(store, inventory, all_figures)
    tables["forecast"] = [row for comparison in comparisons for row in comparison.rows]

    for name, content in tables.items():
        store.report.write_table(
            f"{name}.parquet", pa.Table.from_pylist(content, SCHEMAS.get(name))
        )
    page = render_page(experiments, comparisons, sections, inventory)
    store.report.write("index.html", page.encode())
