"""The defaults that depend on the data, and a condition's `numerics`.

`numerics` is part of an id. It is raised for the conditions whose results a change to the code
alters, so that those get new ids and all others keep theirs.
"""

import dataclasses
import functools
import math

import numpy as np

from pcbias._base.words import count
from pcbias._conditions.condition import FULL_BATCH, Condition
from pcbias._conditions.grid import Request
from pcbias._data import precision
from pcbias._data.dataset import Dataset, Outline
from pcbias._data.prepare import Preparer
from pcbias._data.spectrum import CENTRED, decompose
from pcbias._data.standardise import has_unit_variance, scales_are_a_spectrum
from pcbias._data.transforms import Facts

_FEW = 64  # Rows.


class Choices:
    """For one dataset. `dataset` is None in a dry run of one that isn't downloaded."""

    def __init__(self, outline: Outline, dataset: Dataset | None) -> None:
        self._outline, self._dataset = outline, dataset
        self.made: dict[str, None] = {}  # In words, once each.
        self._loses_pcs = functools.cache(self._has_rounding_pcs)

    def condition(self, request: Request, about_spectrum: bool) -> Condition:
        """`about_spectrum` says whether its sweep changes these data along their PCs."""
        c, data = request.condition, self._outline
        if about_spectrum and "standardise" not in request.given and self._keep_scales:
            c = c.replace("standardise", "global")
            self._say("standardise=global, since scaling each feature would whiten the data")
        facts = Facts(request.given, self._dataset, lambda: self._rank, self._say)
        for call in c.calls("transform", "sampler"):
            c = call.part.settle(c, facts)
        if data.train < c.batch_size < FULL_BATCH and "batch_size" in request.given:
            self._say(f"batch_size={data.train}, the whole training split, for any that is larger")
        if data.train < c.batch_size:
            c = dataclasses.replace(c, batch_size=data.train)
        return dataclasses.replace(c, numerics=2) if self._revised(c) else c

    def _say(self, choice: str) -> None:
        self.made[f"{self._outline.name}: chose {choice}."] = None

    @functools.cached_property
    def _keep_scales(self) -> bool:
        return bool(self._dataset and scales_are_a_spectrum(self._dataset))

    @functools.cached_property
    def _rank(self) -> int:
        """The number of PCs. Only a low one matters here, and a few rows show that."""
        data = self._dataset
        few = (
            Preparer(data.sample(_FEW)).spectrum(CENTRED).rank if data and not data.one_scale else 0
        )
        most = min(math.prod(self._outline.shape), self._outline.train - 1)
        return few if 0 < few < _FEW / 2 else max(most, 1)

    def _revised(self, c: Condition) -> bool:
        """Whether its results differ between `numerics` 1 and 2. If not, its id has 1."""
        data, own_transform = self._dataset, c.transform != "none"
        if data is None or c.fills_a_batch(self._outline.train):
            return c.fills_a_batch(self._outline.train)
        if c.holdout and (data.copies is not None or data.test_copies is not None):
            return True
        standard = has_unit_variance(data, c.standardise) and not own_transform
        if c.whitened and c.whiten_eps and c.whiten_power and not standard:
            return True
        if not (own_transform or c.along_pcs) or self._rounding is None:
            return False
        return (own_transform and c.along_pcs) or self._loses_pcs(c.standardise)

    @functools.cached_property
    def _rounding(self) -> np.ndarray | None:
        assert self._dataset is not None
        return precision.rounding(self._dataset)

    def _has_rounding_pcs(self, rule: str) -> bool:
        assert self._dataset is not None
        preparer = Preparer(self._dataset, rule=rule)
        whole = decompose(preparer.standardised[0], CENTRED)
        if lost := whole.rank - preparer.real_pcs(whole, CENTRED, rule).rank:
            self._say(f"to leave out {count(lost, 'PC')} of no more than the data's rounding")
        return bool(lost)
