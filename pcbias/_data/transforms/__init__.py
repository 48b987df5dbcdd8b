"""Transforms: what is done to the inputs or the labels before training.

Inputs are standardised, and then go through the transform that the condition names, and through
those that settings of their own turn on. Each is fitted on the training split alone, as the ones
before it have left that split.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import KW_ONLY, dataclass
from typing import Any, overload

import numpy as np

from pcbias._conditions.condition import Condition
from pcbias._conditions.part import Call, Part
from pcbias._data.dataset import Dataset, Outline
from pcbias._data.spectrum import Spectrum

Eigenvalues = Callable[[], np.ndarray]  # Of the training split, when they are asked for.


@dataclass(frozen=True)
class Facts:
    """What a transform or a sampler may ask of the data when a sweep is planned."""

    given: Set[str]  # The settings that the grid didn't leave to their defaults.
    dataset: Dataset | None  # None in a dry run of one that isn't downloaded.
    rank: Callable[[], int]  # The number of PCs.
    chose: Callable[[str], None]  # Tells the user of a choice.


@dataclass(frozen=True)
class Labelled:
    """What a transform of the labels takes. Pairs are of the training split and the test split."""

    dataset: Dataset
    labels: tuple[np.ndarray, np.ndarray]
    inputs: tuple[np.ndarray, np.ndarray]  # Standardised, and no more.
    centred: Callable[[], Spectrum]


@dataclass(frozen=True, eq=False, repr=False)
class Transform(Part):
    kind = "transform"
    stored_options = ("training_only",)
    other_values = (
        "Or give a function under @pcbias.transform. To change its parameter, use "
        "--set NAME.PARAMETER=VALUE."
    )

    _: KW_ONLY
    training_only: bool = False
    of_labels: bool = False  # If so, it takes a `Labelled` and returns both splits' labels.
    title: str = ""  # For a figure's legend.
    along_pcs: Callable[[Condition], object] = lambda _: False
    # The condition with any defaults that depend on the data. It may refuse those data.
    settle: Callable[[Condition, Facts], Condition] = lambda condition, _: condition
    # From the eigenvalues of its input, and the names of the data and the condition: why it can't
    # be applied, and the remedy. Such a condition is left out of the run.
    obstacle: Callable[[Condition, Eigenvalues, str, str], tuple[str, str] | None] = lambda *_: None
    # From the eigenvalues of its output: columns for the table `conditions`.
    columns: Callable[[Condition, Eigenvalues], Mapping[str, float]] = lambda *_: {}
    pictured: bool = False  # Whether a few of the images that it makes are stored.


@overload
def transform(function: Callable[..., Any], /) -> Transform: ...
@overload
def transform(
    *, training_only: bool = False, version: str | int | None = None, **traits: Any
) -> Callable[[Callable[..., Any]], Transform]: ...
def transform(
    function: Any = None, /, *, training_only: bool = False, version: Any = None, **traits: Any
) -> Any:
    """Make a function into a value for the setting `transform`.

    The function takes a `TrainingSplit` and its own parameters. It returns a map from an array of
    examples to another of the same shape, which is applied to each split in turn.

    `training_only` leaves the test split as it is. `version` names the code in ids, in place of
    its hash, so that results are retrained only when the version changes.
    """
    return Transform.declare(function, {"training_only": training_only, "version": version}, traits)


def of_inputs(condition: Condition) -> tuple[Call, ...]:
    return tuple(call for call in condition.calls("transform") if not call.part.of_labels)


def of_labels(condition: Condition) -> tuple[Call, ...]:
    return tuple(call for call in condition.calls("transform") if call.part.of_labels)


def too_few_pcs(key: str, wanted: int, data: Outline) -> Iterator[str]:
    if wanted > min(data.train - 1, math.prod(data.shape)) > 0:
        yield f"{data.name} has fewer PCs than {key}={wanted}, so all of them are used."
