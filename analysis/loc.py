"""Learning Order Constancy: do the networks agree on the order, and what changes that?"""

import dataclasses
from collections.abc import Iterator
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from pcbias._base.words import count
from pcbias.analysis._claims.answer import answer
from pcbias.analysis._claims.experiment import Experiment
from pcbias.analysis._claims.findings import findings
from pcbias.analysis._claims.needs import Needs
from pcbias.analysis._claims.outputs import Card, Layout, Output, Plot, Rows
from pcbias.analysis._script import main
from pcbias.analysis._tables.derived.axes import CONTRASTS, ranking
from pcbias.analysis._tables.derived.comparisons import CORRELATIONS, MOST_CORRELATED
from pcbias.analysis._tables.derived.conditions import LOC, PROGRESS
from pcbias.analysis._tables.derived.consistency import CONSISTENCY
from pcbias.analysis._tables.derived.group_curves import GROUP_CURVES
from pcbias.analysis._tables.derived.scores import central_scores, score_correlations
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.selection import Selection

# A small job would spend longer on the other figures than on training.
_OF_ONE_CONDITION = "consistency", "groups", "data-map"
_MAPPED = ["name", "class_name", "variability", "confidence", "accessibility"]

# Every run imports this file, so the figures, which need Matplotlib, are imported where used.


def _outputs(evidence: Evidence) -> Iterator[Output]:
    from pcbias.analysis._figures import condition, forecasts

    yield Rows("findings", [evidence.study.keys | each._asdict() for each in findings(evidence)])
    central = central_scores(evidence)
    if central:
        for output in (*_of_conditions(evidence), *_of_examples(evidence, *central)):
            if isinstance(output, Plot) and len(evidence.study.conditions) == 1:
                output = dataclasses.replace(output, main=output.name in _OF_ONE_CONDITION)
            yield output
    yield from forecasts.pictures(evidence)
    for id in evidence.summaries:
        yield Card(id, partial(condition.card, evidence, id))
    yield Layout("loc.html", {"central": central and central[0], "answer": answer(evidence)})


def _of_conditions(evidence: Evidence) -> Iterator[Output]:
    from pcbias.analysis._figures import by_role, condition, study
    from pcbias.analysis._figures.data import rows_of
    from pcbias.analysis._figures.groups import by_group
    from pcbias.analysis._figures.ranking import ranked_settings

    focus = evidence.study.focus(list(evidence.summaries))
    loc, progress = (
        cache(partial(rows_of, LOC, evidence)),
        partial(rows_of, PROGRESS, evidence, focus),
    )
    if any(summary.consistency for summary in evidence.summaries.values()):
        yield Plot(
            "consistency",
            "The order, apart from the pace. Error consistency (κ) is how far two networks have "
            "the same training examples right, beyond chance. A line is one condition, drawn "
            "against its accuracy, so a setting that only changes the pace leaves it in place.",
            partial(by_role.consistency, Selection.of_study(evidence)),
            partial(rows_of, CONSISTENCY, evidence),
        )
    if any(evidence.store.groups(evidence.study.data_id) or ()):
        yield Plot(
            "groups",
            "When each group is learned. A band is the 95% interval of a group's mean accuracy, "
            "and the legend gives its number of examples in both splits.",
            partial(by_group, evidence, focus),
            partial(rows_of, GROUP_CURVES, evidence, focus),
        )
    if ranking(evidence):
        yield Plot(
            "axes",
            "The settings, ranked by their change in κ. A pair is two sound conditions that "
            "differ in that setting alone. Its change is the mean gap between their curves, over "
            "the accuracies that both reach. LOC, beside it, also depends on the pace of training.",
            partial(ranked_settings, evidence),
            lambda: rows_of(CONTRASTS, evidence).filter(pc.field("rank") > 0).sort_by("rank"),
        )
    yield Plot(
        "loc",
        "LOC along each axis. A point is a condition, on the training split. Grey lines join "
        "conditions that differ in that setting alone. A faded point is weak or unstable.",
        partial(study.loc_by_axis, evidence, fastest=False),
        loc,
    )
    yield Plot(
        "loc-fastest",
        "LOC on the fastest-learned 20%. A third group of networks, on neither side, chooses the "
        "examples. Conditions whose scores are all tied have no point.",
        partial(study.loc_by_axis, evidence, fastest=True),
        loc,
    )
    yield Plot(
        "progress",
        "LOC as training goes on. This is LOC of accessibility up to each epoch. A setting can "
        "change LOC just by changing the pace of learning, so the lower row plots it against "
        "training accuracy.",
        partial(study.progress, evidence, focus),
        progress,
    )
    yield Plot(
        "accessibility",
        "Accessibility against accessibility. A dot is a training example (up to 4,000 are drawn), "
        "scored by the first half of the networks and by the second.",
        partial(study.accessibility, evidence, focus),
    )
    yield Plot(
        "curves",
        "Learning curves. Test inputs are never amplified, and test labels never shuffled.",
        partial(study.learning_curves, evidence, focus),
        progress,
    )
    if any(evidence.summaries[id].bimodality for id in focus):
        yield Plot(
            "agreement",
            "TP-agreement. It is the share of networks that get an example right. If they learn "
            "in one order it gathers at 0 and 1 (top, after the last epoch), and its bimodality "
            "(bottom) lies below that of independent networks of the same accuracy, in grey.",
            partial(study.agreement, evidence, focus),
        )
    if any(condition.has_convergence(evidence, id) for id in focus):
        yield Plot(
            "convergence",
            "Convergence along the principal components. Under the PC bias, networks come together "
            "(top) and near the optimum (bottom) on the first components soonest. Neighbouring "
            "components are pooled. Under cross-entropy the mean over classes is removed first.",
            partial(study.convergence, evidence, focus),
        )
    if 1 < len(evidence.summaries) <= MOST_CORRELATED:
        yield Plot(
            "correlations",
            "The order that conditions share. These are correlations between the ensembles' mean "
            "accessibility. The diagonal has what two ensembles of one condition would show. Noise "
            "caps the correlation of two conditions at the geometric mean of theirs, which is in "
            "brackets. correlations.parquet has these ceilings, and the intervals.",
            partial(study.correlations, evidence),
            partial(rows_of, CORRELATIONS, evidence),
        )


def _of_examples(evidence: Evidence, id: str, scores: pa.Table) -> Iterator[Output]:
    """The training examples, under one condition."""
    from pcbias.analysis._figures import examples

    study, summary = evidence.study, evidence.summaries[id]
    title = f"{study.label}: {study.name(id)}, {count(len(summary.members), 'network')}"
    yield Plot(
        "data-map",
        "The data map. Easy examples lie at the top left, ambiguous ones to the right, and "
        "hard or mislabelled ones at the bottom left.",
        partial(examples.data_map, scores, title),
        lambda: scores.select(_MAPPED),
    )
    yield Plot(
        "scores",
        "How the scores agree. The last three come from the data alone, so their rows show "
        "what the PCs and the neighbours explain.",
        lambda: examples.correlation_matrix(score_correlations(scores), title),
        lambda: pa.Table.from_pylist(score_correlations(scores)),
    )
    test = summary.splits.get("test")
    accuracy = test.accuracy[-1] if test else None
    yield from examples.galleries(evidence.store, study.data_id, scores, accuracy)


def _caution(members: int) -> str | None:
    too_few = "LOC needs 2 members, its interval 4, and the fastest 20% needs 6."
    return too_few if members < 4 else None


NEEDS = Needs(
    "any classifier with members that finished, trained by a sweep or recorded",
    [{"whiten": ["none", "zca"], "width": 128, "lr": 0.002}],
    allows=None,
)
assess = Experiment(_outputs, caution=_caution, needs=NEEDS)

if __name__ == "__main__":
    main(__file__)
