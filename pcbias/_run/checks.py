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
from pcbias._run.units import PlannedEnsemble
from pcbias._spec.naming import describe, varying
from pcbias._spec.settings import RULES, Condition


def validate(condition: Condition, data: Outline | None) -> Condition:
    """Check a condition against its data. Every batch size from n up is the same full batch."""
    family_of(condition).validate(condition, data)
    if data is None:
        return condition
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
