"""Chooses what to draw of a study, and saves it."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

from pcbias._base.words import count
from pcbias._store.ledger import Inventory, Row
from pcbias._store.store import Store
from pcbias.analysis._figures import examples as gallery
from pcbias.analysis._figures import study as figures
from pcbias.analysis._figures.style import RC, render
from pcbias.analysis._read.scores import condition_scores
from pcbias.analysis._read.statistics import Analysis
from pcbias.analysis._read.summary import read_accessibility, read_convergence
from pcbias.analysis._stats.compare import MOST_CORRELATED

_MOST_IN_FOCUS = 7
_MOST_CARDS = 48  # Each takes half a second. A larger study gets them for those in focus.


class Drawn(NamedTuple):
    name: str  # Its path in the report, less the suffix.
    caption: str
    png: bytes


class Examples(NamedTuple):
    condition: str
    galleries: list[gallery.Gallery]
    figures: dict[str, bytes]
    correlations: list[Row]


def draw(
    analysis: Analysis, store: Store, inventory: Inventory, all_figures: bool
) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """Returns the study's PNGs by name, and its cards by condition."""
    study, ids = analysis.study, list(analysis.summaries)
    if not ids:
        return {}, {}

    def detail(id: str) -> figures.Detail:
        scores = read_accessibility(store.ledger, id, analysis.summaries[id].members)
        members = inventory.measured(id, ["convergence"])
        if len(members) < 2:
            return figures.Detail(scores, None)
        loss = study.conditions[id].loss
        return figures.Detail(scores, read_convergence(store.ledger, id, members, loss))

    focus = study.focus(ids, _MOST_IN_FOCUS)
    details = {id: detail(id) for id in focus}
    wanted: dict[str, Callable[[], Figure]] = {
        "loc": lambda: figures.loc_by_axis(analysis, fastest=False),
        "loc-fastest": lambda: figures.loc_by_axis(analysis, fastest=True),
        "progress": lambda: figures.progress(analysis, focus),
        "accessibility": lambda: figures.accessibility(analysis, details),
        "curves": lambda: figures.learning_curves(analysis, focus),
    }
    if any(found.convergence for found in details.values()):
        wanted["convergence"] = lambda: figures.convergence(analysis, details)
    if 1 < len(ids) <= MOST_CORRELATED:
        wanted["correlations"] = lambda: figures.correlations(analysis)

    drawn = {k: save(store, f"figures/{study.slug}-{k}", make) for k, make in wanted.items()}
    cards = {}
    for id in ids if all_figures or len(ids) <= _MOST_CARDS else focus:
        title, summary = f"{study.dataset}: {study.name(id)}", analysis.summaries[id]
        found = details.get(id) or detail(id)
        card = partial(figures.card, title, study.conditions[id], summary, found)
        cards[id] = save(store, f"conditions/{id}", card, dpi=100, pdf=False)
    return drawn, cards


def draw_examples(analysis: Analysis, store: Store) -> Examples | None:
    """For the central condition of those that the sweep last asked for."""
    if not analysis.summaries:
        return None
    study = analysis.study
    latest = [id for id in analysis.summaries if study.rows[id]["latest"]]
    id = study.focus(latest or list(analysis.summaries), _MOST_IN_FOCUS)[0]
    members = analysis.summaries[id].members
    scores = condition_scores(store, study.rows[id], members)["train"]
    title = f"{study.dataset}: {study.name(id)}, {count(len(members), 'network')}"
    correlations = [{"condition": id, **row} for row in gallery.score_correlations(scores)]
    wanted = {
        "data-map": partial(gallery.data_map, scores, title),
        "scores": partial(gallery.correlation_matrix, correlations, title),
    }
    drawn = {k: save(store, f"figures/{study.slug}-{k}", make) for k, make in wanted.items()}
    return Examples(id, gallery.galleries(store, study.data_id, scores), drawn, correlations)


def save(
    store: Store, name: str, make: Callable[[], Figure], dpi: int = 160, pdf: bool = True
) -> bytes:
    """Write a figure's files into the report, and return its PNG."""
    with matplotlib.rc_context(RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        files = render(make(), dpi, pdf)
    for suffix, content in files.items():
        store.report.write(f"{name}.{suffix}", content)
    return files["png"]
