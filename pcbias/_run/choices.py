"""What a condition takes from its data: the defaults that depend on them, and its numerics."""

import dataclasses
import functools
import math

import numpy as np

from pcbias._base.words import count
from pcbias._conditions.grid import Request
from pcbias._conditions.models import FULL_BATCH
from pcbias._conditions.settings import Condition
from pcbias._data import precision
from pcbias._data.dataset import Dataset, Outline
from pcbias._data.prepare import Preparer
from pcbias._data.spectrum import CENTRED, decompose
from pcbias._data.transforms.amplify import band
from pcbias._data.transforms.standardise import (
    check_units,
    has_unit_variance,
    scales_are_a_spectrum,
)

_FAINT_BAND = 0.2  # The share of the variance that the bottom PCs are raised to.
_FEW = 64  # Rows.


class Choices:
    """For one dataset. `dataset` is None in a dry run of one that isn't downloaded."""

    def __init__(self, outline: Outline, dataset: Dataset | None) -> None:
        self._outline, self._dataset = outline, dataset
        self.made: dict[str, None] = {}  # In words, once each.
        self._loses_pcs = functools.cache(self._has_rounding_pcs)
        self._check_units = functools.cache(check_units)

    def condition(self, request: Request, about_spectrum: bool) -> Condition:
        """`about_spectrum` says whether its sweep changes these data along their PCs."""
        c, data = request.condition, self._outline
        if about_spectrum and "standardise" not in request.given and self._keep_scales:
            c = c.replace("standardise", "global")
            self._say("standardise=global, since scaling each feature would whiten the data")
        if c.amplify == "bottom" and not request.given & {"amplify_strength", "amplify_to"}:
            # No fixed strength suits the bottom PCs, whose variance may be anything.
            rank = min(self._rank, c.whiten_rank or self._rank)
            inside = len(range(rank)[band(c.amplify, c.amplify_share, rank)]) / rank
            share = _FAINT_BAND if inside < _FAINT_BAND else min(round((1 + inside) / 2, 2), 0.99)
            c = c.replace("amplify_to", share)
            self._say(f"amplify_to={share:g} for the bottom PCs")
        if data.train < c.batch_size < FULL_BATCH and "batch_size" in request.given:
            self._say(f"batch_size={data.train}, the whole training split, for any that is larger")
        c = dataclasses.replace(c, batch_size=min(c.batch_size, data.train))
        if self._dataset and c.whitened:
            self._check_units(self._dataset, c.standardise)
        return dataclasses.replace(c, numerics=2 if self._revised(c) else 1)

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
        """Whether numerics 1 gave other results. The rest keep that number, and so their ids."""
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
