"""Chooses what the LOC experiment draws of a study. A new figure of LOC is listed here."""

import functools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from pcbias._base.words import count
from pcbias._store.ledger import Row
from pcbias.analysis._claims.evidence import Evidence
from pcbias.analysis._claims.outputs import Card, Gallery, Picture
from pcbias.analysis._figures import examples as of_examples
from pcbias.analysis._figures import study as figures
from pcbias.analysis._tables.compare import MOST_CORRELATED
from pcbias.analysis._tables.scores import condition_scores
from pcbias.analysis._tables.summary import agreement, grouped_accessibility, read_convergence

_MOST_IN_FOCUS = 7
_MOST_CARDS = 48  # Each takes half a second. A larger study gets them for those in focus.


def pictures(evidence: Evidence) -> Iterator[Picture | Card]:
    found, study, ledger = evidence.statistics, evidence.study, evidence.store.ledger
    if not (ids := list(found.summaries)):
        return
    focus = study.focus(ids, _MOST_IN_FOCUS)

    def converged(id: str) -> list[int]:
        members = evidence.inventory.measured(id, ["convergence"])
        return members if len(members) > 1 else []

    def detail(id: str) -> figures.Detail:
        scores = grouped_accessibility(ledger, id, found.summaries[id].members)
        members = converged(id)
        along = read_convergence(ledger, id, members, study.conditions[id]) if members else None
        return figures.Detail(scores, along)

    in_focus = functools.cache(detail)

    def details() -> dict[str, figures.Detail]:
        return {id: in_focus(id) for id in focus}

    def last_agreement(id: str) -> np.ndarray:
        return agreement(ledger, id, found.summaries[id].members, study.conditions[id])[-1]

    def card(id: str) -> Callable[[], Figure]:
        title, own = f"{study.label}: {study.name(id)}", in_focus(id) if id in focus else detail(id)
        return partial(figures.card, title, study.conditions[id], found.summaries[id], own)

    for id in ids:  # First, so that they can be drawn beside the rest.
        yield Card(id, partial(card, id), essential=len(ids) <= _MOST_CARDS or id in focus)
    yield Picture(
        "loc",
        "LOC along each axis. A point is a condition, on the training split. Grey lines join "
        "conditions that differ in that setting alone. A faded point is weak or unstable.",
        partial(figures.loc_by_axis, found, fastest=False),
    )
    yield Picture(
        "loc-fastest",
        "LOC on the fastest-learned 20%. A third group of networks, on neither side, chooses the "
        "examples. Conditions whose scores are all tied have no point.",
        partial(figures.loc_by_axis, found, fastest=True),
    )
    yield Picture(
        "progress",
        "LOC as training goes on. This is LOC of accessibility up to each epoch. A setting can "
        "change LOC just by changing the pace of learning, so the lower row plots it against "
        "training accuracy.",
        partial(figures.progress, found, focus),
    )
    yield Picture(
        "accessibility",
        "Accessibility against accessibility. A dot is a training example (up to 4,000 are drawn), "
        "scored by the first half of the networks and by the second.",
        lambda: figures.accessibility(found, details()),
    )
    yield Picture(
        "curves",
        "Learning curves. Test inputs are never amplified, and test labels never shuffled.",
        partial(figures.learning_curves, found, focus),
    )
    if compared := [id for id in focus if found.summaries[id].bimodality][:4]:
        yield Picture(
            "agreement",
            "TP-agreement. It is the share of networks that get an example right. If they learn "
            "in one order it gathers at 0 and 1 (top, after the last epoch), and its bimodality "
            "(bottom) lies below that of independent networks of the same accuracy, in grey.",
            lambda: figures.agreement(found, {id: last_agreement(id) for id in compared}),
        )
    if any(map(converged, focus)):
        yield Picture(
            "convergence",
            "Convergence along the principal components. Under the PC bias, networks come together "
            "(top) and near the optimum (bottom) on the first components soonest. Neighbouring "
            "components are pooled. Under cross-entropy the mean over classes is removed first.",
            lambda: figures.convergence(found, details()),
        )
    if 1 < len(ids) <= MOST_CORRELATED:
        yield Picture(
            "correlations",
            "The order that conditions share. These are correlations between the ensembles' mean "
            "accessibility. The diagonal has what two ensembles of one condition would show. Noise "
            "caps the correlation of two conditions at the geometric mean of theirs, which is in "
            "brackets. correlations.parquet has these ceilings, and the intervals.",
            partial(figures.correlations, found),
        )


class Examples(NamedTuple):
    condition: str
    galleries: list[Gallery]
    pictures: list[Picture]
    correlations: list[Row]


def examples(evidence: Evidence) -> Examples | None:
    """For the central condition of those that the sweep last asked for."""
    study, store, summaries = evidence.study, evidence.store, evidence.statistics.summaries
    if not summaries:
        return None
    latest = [id for id in summaries if study.rows[id]["latest"]]
    sound = [id for id in latest if not summaries[id].caveat]
    id = study.focus(sound or latest or list(summaries), _MOST_IN_FOCUS)[0]
    members = summaries[id].members
    scores = condition_scores(store, study.rows[id], members)["train"]
    title = f"{study.label}: {study.name(id)}, {count(len(members), 'network')}"
    correlations = [{"condition": id, **row} for row in of_examples.score_correlations(scores)]
    drawn = [
        Picture(
            "data-map",
            "The data map. Easy examples lie at the top left, ambiguous ones to the right, and "
            "hard or mislabelled ones at the bottom left.",
            partial(of_examples.data_map, scores, title),
        ),
        Picture(
            "scores",
            "How the scores agree. The last three come from the data alone, so their rows show "
            "what the PCs and the neighbours explain.",
            partial(of_examples.correlation_matrix, correlations, title),
        ),
    ]
    test = summaries[id].splits.get("test")
    accuracy = test.accuracy[-1] if test else None
    galleries = of_examples.galleries(store, study.data_id, scores, accuracy)
    return Examples(id, galleries, drawn, correlations)
