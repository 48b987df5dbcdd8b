"""What `prune` and `curriculum` share: a table of scores, and the order that it puts examples in.

Their parameter `scores` is a hash that carries its values. In a grid it stands for the user's whole
table. Once the data are known, it stands for the ranks of the training examples in one column. So
an id changes only if that ranking does, and workers need neither the table nor the names.

With no table, the parameter is absent until the run has trained the condition's twin without a
sampler, whose scores are then used. `_sweep/own_scores.py` does that.
"""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.condition import Condition
from pcbias._conditions.rules import Rule, choice
from pcbias._data.dataset import Dataset
from pcbias._data.transforms import Facts
from pcbias._training.seeds import Seeds

ENDS = choice("random", "low", "high")  # Reports take the first as the baseline.


class Scores(str):
    names: Sequence[str]
    columns: Mapping[str, np.ndarray]


class Ranks(str):
    values: np.ndarray  # For each training row, from 0 for the lowest score.


SCORES = Rule(str, "a table that is given in Python", lambda given: isinstance(given, Scores))


def scores_from(table: Any) -> Scores | None:
    """From a DataFrame, an Arrow table or a dict of columns."""
    if table is None:
        return None
    keys = list(table if isinstance(table, Mapping) else getattr(table, "column_names", ()))
    if "name" not in (keys := keys or list(getattr(table, "columns", ()))):
        raise InputError(
            "scores must be a table with the column `name`, such as Results.scores() gives."
        )
    columns = {key: np.asarray(table[key]) for key in keys}
    if "condition" in keys and (conditions := len(set(columns["condition"]))) > 1:
        raise InputError(
            f"The scores are of {conditions:,} conditions. Keep those of one, as in "
            "scores[scores.condition == ID]."
        )
    kept = columns["split"] == "train" if "split" in keys else slice(None)
    names = list(map(str, columns.pop("name")[kept]))
    numbers = {str(k): v[kept].astype(float) for k, v in columns.items() if v.dtype.kind in "biuf"}
    found = Scores(_digest(repr([names, *numbers]).encode(), *map(bytes, numbers.values())))
    found.names, found.columns = names, numbers
    return found


def awaits_scores(c: Condition) -> bool:
    return "scores" in c.part("sampler").rules and f"{c.sampler}.scores" not in c.settings()


def settle(c: Condition, facts: Facts) -> Condition:
    return c if awaits_scores(c) else with_ranks(c, c[f"{c.sampler}.scores"], facts.dataset)


def with_ranks(c: Condition, scores: Scores, dataset: Dataset | None) -> Condition:
    """`dataset` is None in a dry run of one that isn't downloaded."""
    by = c[f"{c.sampler}.by"]
    if by not in scores.columns:
        raise unknown("column of numbers in the scores", by, scores.columns)
    if dataset is None:
        return c
    wanted, data = dataset.example_names("train"), dataset.name
    by_name: dict[str, float] = {}
    for name, value in zip(scores.names, scores.columns[by].tolist(), strict=True):
        if name in by_name:
            raise InputError(f"The scores have several rows named {name!r}. Give each example one.")
        by_name[name] = value
    values = np.array([by_name.get(name, np.nan) for name in wanted])
    if len(lacking := np.flatnonzero(np.isnan(values))):
        raise InputError(
            f"The scores have no {by} for {len(lacking):,} of the {len(wanted):,} training "
            f"examples of {data}, such as {wanted[lacking[0]]!r}. Give scores of the same data, "
            "from a condition that saw every example."
        )
    # Ties are broken at random, since files are often sorted. RandomState keeps its stream.
    order = np.lexsort([np.random.RandomState(0).permutation(len(values)), values])
    ranks = Ranks(_digest(order.astype("<i8").tobytes()))
    ranks.values = np.argsort(order).astype(np.int32)
    further = dict(c.further) | {f"{c.sampler}.scores": ranks}
    return dataclasses.replace(c, further=tuple(sorted(further.items())))


def in_turn(ranks: Ranks, labels: np.ndarray, first: str, seeds: Seeds) -> np.ndarray:
    """The rows, from the `low` or `high` end of each class, or in the member's own `random` order.

    The classes take turns in proportion to their sizes. So the first k rows have the same class
    shares whichever end they come from, and a score can't win by unbalancing the classes.
    """
    keys = seeds.order(0, len(labels)) if first == "random" else ranks.values
    by_class, sizes = np.lexsort([-keys if first == "high" else keys, labels]), np.bincount(labels)
    own = labels[by_class]
    progress = (np.arange(len(labels)) - (sizes.cumsum() - sizes)[own]) / sizes[own]
    return by_class[np.argsort(progress, kind="stable")]


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:10]
