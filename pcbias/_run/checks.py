"""Whether a condition suits its data, and what the user should know before it runs."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from pcbias._base.errors import InputError
from pcbias._base.words import size
from pcbias._data import memory
from pcbias._data.dataset import Outline
from pcbias._families import family_of
from pcbias._families.base import Family, too_few_pcs
from pcbias._measure._measurement import Measurement
from pcbias._measure.held_out import members_to_cover
from pcbias._run.units import PlannedEnsemble
from pcbias._spec.naming import describe, varying
from pcbias._spec.settings import RULES, Condition
from pcbias._spec.user_code.code import short_name
from pcbias.analysis._claims.experiment import PAPERS, Experiment


def validate(condition: Condition, data: Outline | None, members: int) -> Condition:
    """Check a condition against its data. Every batch size from n up is the same full batch."""
    family_of(condition).validate(condition, data)
    if data is None:
        return condition
    if condition.holdout and members < (needed := members_to_cover(condition, data.train)):
        raise InputError(
            f"With holdout={condition.holdout:g}, it takes {needed:,} members for every example to "
            f"be both seen and held out, and there {'is' if members == 1 else 'are'} {members:,}. "
            "Raise members, or bring holdout nearer to 0.5."
        )
    return dataclasses.replace(condition, batch_size=min(condition.batch_size, data.train))


def warnings(ensembles: Sequence[PlannedEnsemble], overridden: Collection[str]) -> Iterator[str]:
    used = {key for ensemble in ensembles for key in ensemble.condition.settings()}
    for key in overridden:
        if key in RULES and key not in used and key != "widths":
            yield f"{key} has no effect in any of these conditions."
    if "widths" in used and {"depth", "width"} & set(overridden):
        yield "widths gives the layers, so depth and width are ignored beside it."
    groups: dict[tuple[Family, Outline], list[Condition]] = defaultdict(list)
    for ensemble in ensembles:
        if data := ensemble.data:
            groups[family_of(ensemble.condition), data].append(ensemble.condition)
            if warning := too_few_pcs("separable", ensemble.condition.separable, data):
                yield warning
    for (family, data), conditions in groups.items():
        yield from family.warnings(conditions, data)


def of_sweep(
    name: str,
    experiment: Experiment,
    measurements: Sequence[Measurement],
    ensembles: Sequence[PlannedEnsemble],
) -> Iterator[str]:
    """Too few members for the experiment, and measurements that can't be taken everywhere."""
    if not ensembles:
        return
    if experiment.label in PAPERS and any(each.condition.holdout for each in ensembles):
        raise InputError(
            f"The claims of {experiment.label} are about networks that see every example. Leave "
            "holdout out, or use it in another sweep."
        )
    sizes = [each.members for each in ensembles if each.condition.classifier]
    if sizes and (caution := experiment.caution(min(sizes))):
        yield caution
    axes = varying([ensemble.condition for ensemble in ensembles])
    for each in measurements:
        left_out = [e.condition for e in ensembles if each not in e.measurements]
        subject = f"The measurement {short_name(each.name)}"
        if len(left_out) == len(ensembles):
            yield f"{subject} suits none of the conditions of {name}, so it isn't recorded."
        # One of the papers' experiments knows which of its conditions it measures.
        elif left_out and name not in PAPERS:
            yield (
                f"{subject} doesn't suit {len(left_out):,} of the {len(ensembles):,} conditions of "
                f"{name}, such as {describe(left_out[0], axes)}, so it isn't recorded there."
            )


def fit_this_machine(ensembles: Sequence[PlannedEnsemble], may_have_gpu: bool) -> None:
    """Refuse what can't be trained here. A cluster's workers may be larger than its head."""
    largest, limit = max(ensembles, key=lambda ensemble: ensemble.cost.memory), memory.limit()
    if largest.cost.memory > limit:
        name = describe(largest.condition, varying([each.condition for each in ensembles]))
        raise InputError(
            f"One member of {name} needs {size(largest.cost.memory)}, and this machine has "
            f"{size(limit)}. Lower width, depth, batch_size or epochs."
        )
    for ensemble in ensembles:
        ensemble.condition.check_device(may_have_gpu)
