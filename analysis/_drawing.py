"""Chooses what to draw of a study, and saves it."""

import warnings
from collections.abc import Callable

import matplotlib
from matplotlib.figure import Figure

from pcbias._store.ledger import Inventory
from pcbias._store.store import Store
from pcbias.analysis import _figures as figures
from pcbias.analysis._analysis import Analysis
from pcbias.analysis._compare import MOST_CORRELATED
from pcbias.analysis._style import RC, render
from pcbias.analysis._summary import read_accessibility, read_convergence

_MOST_IN_FOCUS = 7
_MOST_CARDS = 48  # Each takes half a second. A larger study gets them for those in focus.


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

    def save(name: str, figure: Figure, dpi: int = 160, pdf: bool = True) -> bytes:
        files = render(figure, dpi, pdf)
        for suffix, content in files.items():
            store.report.write(f"{name}.{suffix}", content)
        return files["png"]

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

    cards = {}
    with matplotlib.rc_context(RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        drawn = {k: save(f"figures/{study.slug}-{k}", make()) for k, make in wanted.items()}
        for id in ids if all_figures or len(ids) <= _MOST_CARDS else focus:
            condition = study.conditions[id]
            title = f"{study.dataset}: {study.name(id)}"
            found = details.get(id) or detail(id)
            card = figures.card(title, condition, analysis.summaries[id], found)
            cards[id] = save(f"conditions/{id}", card, dpi=100, pdf=False)
    return drawn, cards
