"""Draws one of the report's figures by its name, for a script or a notebook."""

import functools
import io
from collections.abc import Callable, Iterator, Mapping

from matplotlib.figure import Figure
from matplotlib.image import imread

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.condition import DEFAULT_EXPERIMENT, SETTINGS
from pcbias.analysis._claims.experiment import Experiment, built_in_names, find
from pcbias.analysis._claims.outputs import Card, Picture
from pcbias.analysis._figures.by_role import BY_ROLE
from pcbias.analysis._figures.facets import ROLES
from pcbias.analysis._figures.forecasts import prediction
from pcbias.analysis._figures.style import DPI, figure_from, styled
from pcbias.analysis._report.assessment import explained, outputs
from pcbias.analysis._report.user_experiments import stored_assessment
from pcbias.analysis._tables.derived.forecasts import comparisons
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.selection import OF_A_STUDY, Selection
from pcbias.analysis._tables.study import Study

# A figure's name, the keywords that would single it out, and how to draw it.
Candidate = tuple[str, str, Callable[[], Figure]]


def draw_named(
    name: str, whole: Selection, where: Mapping[str, object], at_hand: Mapping[str, Experiment]
) -> Figure:
    """Look in each study's own experiment, then in LOC's, which suits any, then in the forecasts.

    `at_hand` has the experiments of sweeps whose code this process holds. With a role such as
    `hue`, one figure shows all the chosen conditions, whatever their sweep and dataset.
    """
    roles = {key: where[key] for key in ROLES if where.get(key) is not None}
    where = {key: value for key, value in where.items() if key not in ROLES}
    selection, rest = whole.narrowed(where)
    if rest:
        raise unknown(
            "setting", next(iter(rest)), [*ROLES, "sweep", "dataset", "condition", *SETTINGS]
        )
    if roles and name not in BY_ROLE:
        takers = " and ".join(map(repr, BY_ROLE))
        raise InputError(f"Only the figures {takers} take {min(roles)}=, and {name!r} doesn't.")
    if roles or (name == "consistency" and not selection.studies):  # Forecasts are in no study.
        return _for_display(functools.partial(BY_ROLE[name], selection, **roles))
    narrowed = bool(where.keys() - {*OF_A_STUDY})
    others = [each for each in selection.evidence if each.study.analysis != DEFAULT_EXPERIMENT]
    names: dict[str, None] = {}
    for sources in (
        [_own(each, at_hand, narrowed) for each in selection.evidence],
        [_of_experiment(find(DEFAULT_EXPERIMENT), each) for each in others],
        [_of_forecasts(selection)],
    ):
        found = []
        for candidates in sources:
            for each, keywords, draw in candidates:
                names[each] = None
                if each == name:
                    found.append((keywords, draw))
                    if not keywords.startswith("condition="):  # A study has one of each other name.
                        break
        if len(found) > 1:
            some = "; ".join(keywords for keywords, _ in found[:8])
            raise InputError(f"There are {len(found)} figures named {name}. Choose one by: {some}.")
        if found:
            return _for_display(found[0][1])
    raise unknown("figure", name, names)


def _own(
    evidence: Evidence, at_hand: Mapping[str, Experiment], narrowed: bool
) -> Iterator[Candidate]:
    """The figures of the study's own experiment: drawn if its code is here, or else as stored."""
    study = evidence.study
    if study.analysis in built_in_names():
        yield from _of_experiment(find(study.analysis), evidence)
    elif study.sweep in at_hand:
        yield from _of_experiment(at_hand[study.sweep], evidence)
    else:
        stored = stored_assessment(evidence)
        for figure in stored.figures:
            png = stored.images[f"{figure.path}.png"]
            draw = functools.partial(_from_png, figure.name, png, narrowed)
            yield figure.name, _keywords(study), draw


def _of_experiment(experiment: Experiment, evidence: Evidence) -> Iterator[Candidate]:
    def draw(item: Picture | Card) -> Figure:
        with explained(experiment):
            return figure_from(item.draw)

    with explained(experiment):
        for item, figure in outputs(experiment, evidence):
            if figure and isinstance(item, Picture | Card):
                keywords = _keywords(evidence.study, figure.condition)
                yield figure.name, keywords, functools.partial(draw, item)


def _of_forecasts(selection: Selection) -> Iterator[Candidate]:
    store, inventory = selection.store, selection.usable
    for comparison in comparisons(store, inventory):
        if comparison.forecast in selection.rows:
            draw = functools.partial(prediction, store, inventory, comparison)
            yield "prediction", f"condition={comparison.forecast!r}", draw


def _keywords(study: Study, condition: str | None = None) -> str:
    if condition:
        return f"condition={condition!r}, sweep={study.sweep!r}"
    return f"sweep={study.sweep!r}, data_id={study.data_id!r} ({study.label})"


def _from_png(name: str, png: bytes, narrowed: bool) -> Figure:
    if narrowed:
        raise InputError(
            f"The store has {name} as a finished image, so its conditions can't be chosen. "
            "Ask the results of its sweep's run(), which have the experiment's code."
        )
    pixels = imread(io.BytesIO(png))
    figure = Figure(figsize=(pixels.shape[1] / DPI, pixels.shape[0] / DPI), dpi=DPI)
    ax = figure.add_axes((0, 0, 1, 1))
    ax.imshow(pixels)
    ax.set_axis_off()
    return figure


def _for_display(draw: Callable[[], Figure]) -> Figure:
    with styled():
        figure = draw()
        figure.draw_without_rendering()  # Ticks are made now, so they take the report's style.
    # A notebook shows a figure by itself only once pyplot has been used.
    vars(figure)["_repr_png_"] = functools.partial(_png, figure)
    return figure


def _png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
    return buffer.getvalue()
