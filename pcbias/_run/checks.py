"""Whether a condition suits its data, and what the user should know before it runs."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set

import numpy as np

from pcbias._base.errors import InputError
from pcbias._base.words import size
from pcbias._conditions.condition import SETTINGS
from pcbias._conditions.grid import no_effect
from pcbias._conditions.naming import describe, varying
from pcbias._conditions.rules import listed
from pcbias._conditions.settings import Condition
from pcbias._conditions.user_code.code import short_name
from pcbias._data import memory
from pcbias._data.comparison import copies_in_words
from pcbias._data.dataset import Dataset, Outline
from pcbias._data.prepare import Preparer
from pcbias._data.transforms import steps_of
from pcbias._measurements._declaration import PlannedMeasurement
from pcbias._measurements.held_out import members_to_cover
from pcbias._models import family_of
from pcbias._models.base import Family, too_few_pcs
from pcbias._run.ensemble import PlannedEnsemble

MAX_STEPS = 10**9  # Of one member.
_SAMPLE = 256  # Rows that are standardised for a tryout.


def validate(condition: Condition, data: Outline | None, members: int) -> None:
    """Check a condition against its data."""
    family = family_of(condition)
    family.validate(condition, data)
    if (steps := family.cost(condition, data).steps) > MAX_STEPS:
        raise InputError(
            f"A member would take {steps:,} steps, and the limit is {MAX_STEPS:,}. "
            f"Lower {'epochs' if condition.classifier else 'steps'}."
        )
    if data and condition.holdout and members < (needed := members_to_cover(condition, data.train)):
        raise InputError(
            f"With holdout={condition.holdout:g}, it takes {needed:,} members for every example to "
            f"be both seen and held out, and there {'is' if members == 1 else 'are'} {members:,}. "
            "Raise members, or bring holdout nearer to 0.5."
        )


def idle_settings(
    ensembles: Sequence[PlannedEnsemble], given: Set[str], overridden: Mapping[str, object]
) -> Iterator[str]:
    """Refuses an axis that a run gives to no effect, and names such a single value.

    Of the settings `given` by the grids too, it names those of a transform that is never on.
    """
    conditions = [ensemble.condition for ensemble in ensembles]
    used: set[str] = set()
    for c in conditions:
        own = set(c.settings())
        # `widths` gives the depth, and if they are equal it is stored as `width`.
        if "widths" in c.traits.settings and (c.widths or "widths" in overridden):
            own = own - {"depth", "width"} | {"widths"}
        used |= own
    off = tuple(
        f"{switch}_"
        for switch in ("whiten", "amplify")
        if switch not in overridden and all(c[switch] == "none" for c in conditions)
    )
    for key in sorted({*overridden, *(key for key in given if key.startswith(off))}):
        if key in SETTINGS and key not in used:
            if len(listed(overridden.get(key))) > 1:
                raise no_effect(key)
            yield f"{key} has no effect in any of these conditions."


def of_data(ensembles: Sequence[PlannedEnsemble], datasets: Mapping[str, Dataset]) -> Iterator[str]:
    """Facts about each dataset and its conditions. Users' networks are tried on it, too."""
    for data in (data for data in datasets.values() if data.test_copies is not None):
        yield f"{data.name}: {copies_in_words(data.shared_examples, len(data.y_test))}"
    groups: dict[tuple[Family, str, Outline], list[Condition]] = defaultdict(list)
    for ensemble in ensembles:
        if outline := ensemble.data:
            c = ensemble.condition
            groups[family_of(c), ensemble.data_id, outline].append(c)
            yield from filter(None, [too_few_pcs("separable", c.separable, outline)])
    for (family, id, outline), conditions in groups.items():
        rows = functools.partial(some_rows, datasets.get(id), outline)
        yield from family.try_out(conditions, outline, rows)
        yield from family.warnings(conditions, outline)


def some_rows(data: Dataset | None, outline: Outline, c: Condition) -> np.ndarray:
    """Three training rows, standardised and through the user's transform."""
    if data is None or data.one_scale:  # Not downloaded or embedded yet.
        return np.random.default_rng(0).normal(size=(3, math.prod(outline.shape)))
    if c.transform == "none":
        data = data.sample(_SAMPLE)
    inputs = Preparer(data, rule=c.standardise).untransformed()
    if c.transform != "none":
        inputs = inputs.then(steps_of(c)[0])
    return inputs.training_rows("float64", np.arange(3) % len(data.y_train))


def unsuited_measurements(
    name: str,
    measurements: Sequence[PlannedMeasurement],
    ensembles: Sequence[PlannedEnsemble],
    in_part: bool,
) -> Iterator[str]:
    """Names those that suit none of a sweep's conditions, and with `in_part` only some of them."""
    if not ensembles:
        return
    axes = varying([ensemble.condition for ensemble in ensembles])
    for each in measurements:
        left_out = [e.condition for e in ensembles if each not in e.measurements]
        subject = f"The measurement {short_name(each.name)}"
        if len(left_out) == len(ensembles):
            yield f"{subject} suits none of the conditions of {name}, so it isn't recorded."
        elif left_out and in_part:
            yield (
                f"{subject} doesn't suit {len(left_out):,} of the {len(ensembles):,} conditions of "
                f"{name}, such as {describe(left_out[0], axes)}, so it isn't recorded there."
            )


def fit_this_machine(ensembles: Sequence[PlannedEnsemble], may_have_gpu: bool) -> None:
    """Refuse what can't be trained here. A cluster's workers may be larger than its head."""

    def needed(ensemble: PlannedEnsemble) -> float:
        return ensemble.cost.memory + ensemble.cost.shared_memory

    largest, limit = max(ensembles, key=needed), memory.limit()
    if needed(largest) > limit:
        name = describe(largest.condition, varying([each.condition for each in ensembles]))
        raise InputError(
            f"One member of {name} needs {size(needed(largest))}, and this machine has "
            f"{size(limit)}. Lower width, depth, batch_size or epochs, or use --subsample."
        )
    for ensemble in ensembles:
        ensemble.condition.check_device(may_have_gpu)
