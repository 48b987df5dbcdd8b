"""Whether a condition suits its data, and what the user should know before it runs."""

import dataclasses
import math
from collections.abc import Iterator, Mapping

from pcbias._base.errors import InputError
from pcbias._data.dataset import Outline
from pcbias._run.units import PlannedEnsemble
from pcbias._spec.settings import RULES, Condition


def fit(condition: Condition, data: Outline) -> Condition:
    """Check a condition against its data. Every batch size from n up is the same full batch."""
    c = condition
    if c.diagonal:
        _check_diagonal(c, data)
    if not data.train:
        if "batch_size" in c.settings():
            raise InputError(f"{data.name} has no examples. It is for model=diagonal alone.")
        return c
    if not data.is_image and (c.convolutional or c.flip or c.crop):
        what, remedy = "flip or crop", "Leave those out"
        if c.convolutional:
            what, remedy = c.model, "Use model=linear or model=mlp"
        raise InputError(
            f"{what} needs images, and {data.name} has plain rows of features. "
            f"{remedy}, or save the data as [n, height, width, channels]."
        )
    if c.crop >= min(data.shape[1:]):
        raise InputError(
            f"crop={c.crop} could shift an image of {data.name} out of view. Lower it."
        )
    return dataclasses.replace(c, batch_size=min(c.batch_size, data.train))


def _check_diagonal(c: Condition, data: Outline) -> None:
    if c.scatter == "random":
        if c.activation != "none":
            raise InputError("An activation needs examples. Use scatter=pixels or scatter=pcs.")
    elif c.batch_size < min(data.train, 3):
        raise InputError("Scatter matrices need a batch_size of 3 or more.")
    elif c.solver == "flow" and c.batch_size < data.train:
        raise InputError("The gradient flow has no minibatches. Use solver=descent with them.")


def _try_networks(cells: list[PlannedEnsemble]) -> Iterator[str]:
    """Build each network that isn't built in, for each dataset. Yields warnings."""
    own = {(c.condition.model, c.data): c.condition for c in cells if c.condition.network}
    for (_, data), condition in own.items():
        from pcbias._families.user.networks import (
            check,  # Only these sweeps wait for torch to import.
        )

        if warning := check(condition, data.shape, data.classes):
            yield warning


def warnings(cells: list[PlannedEnsemble], overrides: Mapping[str, object]) -> Iterator[str]:
    yield from _try_networks(cells)
    used = {key for cell in cells for key in cell.condition.settings()}
    for key in overrides:
        if key in RULES and key not in used and key != "widths":
            yield f"{key} has no effect in any of these conditions."
    for cell in cells:
        data, c = cell.data, cell.condition
        n, q = data.train, math.prod(data.shape)
        if c.whitened and n <= q and not 0 < c.whiten_rank < n - 1 and c.scatter != "pcs":
            yield (
                f"{data.name} has {n:,} training examples in {q:,} dimensions, so whitening "
                f"makes them nearly orthogonal. Cap the rank, say with "
                f"--set whiten_rank={n // 5 + 1}."
            )
        for key, count in (
            ("separable", c.separable),
            ("features", c.features * (c.scatter == "pcs")),
        ):
            if count > min(n - 1, q) > 0:
                yield f"{data.name} has fewer PCs than {key}={count}, so all of them are used."
        if c.widths and {"depth", "width"} & set(overrides):
            yield "widths gives the layers, so depth and width are ignored beside it."
