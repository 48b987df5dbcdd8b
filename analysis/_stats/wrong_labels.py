"""Which disagreements between labels and held-out members are wrong labels, and how many are.

A disagreement is either a wrong label or the model's own mistake, and typicality tells them apart.
For an example whose suggested class is k, take the examples that are labelled k and suggested k.
Its typicality is the share of those that the model is less sure of.

Ordinary examples with wrong labels have uniform typicalities, while the model's mistakes cluster
near 0. So the number of disagreements above t, divided by 1 - t, estimates the number of wrong
labels. docs/guides/audit.md states the rules. The constants are our choices.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import betaincinv

_SURE, _CLEAR = 0.5, 0.1  # Almost no mistakes exceed the first typicality, and few the second.
_MOST_OWN_ERROR = 0.1
_ODDS, _STRICT_ODDS = 2.25, 5.0


class Rates(NamedTuple):
    """Shares of the examples, in both splits or in one."""

    disagreement: float
    where_sure: float  # The disagreement among the more typical half.
    estimate: float  # The share of wrong labels, which lies between `low` and `high`.
    low: float
    high: float
    own_error: float  # The share of the right labels that the model disagrees with.
    mostly_mistakes: bool  # Whether nine in ten disagreements are the model's own.


class Judgement:
    """Estimates and flags wrong labels, from the scores of examples that some member never saw.

    `balanced` is the condition's setting `balance`.
    """

    def __init__(self, scores: pa.Table, balanced: bool) -> None:
        names = [scores[key].to_numpy() for key in ("class_name", "suggested_class")]
        classes, numbers = np.unique(names, return_inverse=True)
        self._label, self._suggested = numbers.reshape(2, -1)
        self._classes, sizes = len(classes), np.unique(self._label, return_counts=True)[1]
        self._minority = 1 - sizes.max() / len(scores)  # The share outside the largest class.
        # Without balance a model gives up on the rarer classes, and their labels look wrong.
        self.lopsided = not balanced and sizes.max() > 2 * sizes.min()
        self._confidence = scores["held_out_confidence"].to_numpy()
        self._top = scores["suggested_confidence"].to_numpy()
        self._differs = self._label != self._suggested
        split = scores["split"].to_numpy()
        self.splits = {name: split == name for name in dict.fromkeys(split)}
        self._typicality = np.zeros(len(scores))
        for suggested in np.unique(self._suggested):
            rows = self._suggested == suggested
            agreed = np.sort(self._top[rows & ~self._differs])
            ranks = agreed.searchsorted(self._top[rows], "right")
            self._typicality[rows] = ranks / (len(agreed) + 1)
        # A class that the model can't tell from a larger one would look like wrong labels.
        self._typicality[self._differs & ~self._told_apart()] = 0

    def rates(self, rows: np.ndarray | slice = slice(None)) -> Rates:
        n = len(self._differs[rows])
        typicality = self._typicality[rows][self._differs[rows]]
        disagreement, sure = len(typicality) / n, int((typicality > _SURE).sum())
        where_sure, where_clear = (
            min(disagreement, np.count_nonzero(typicality > t) / (1 - t) / n)
            for t in (_SURE, _CLEAR)
        )
        own_error = (disagreement - where_sure) / max(1 - where_sure, 1e-9)
        # The 1 keeps a handful of wrong labels from passing for mistakes by chance.
        mostly_mistakes = (sure + 1) / (1 - _SURE) <= len(typicality) / 10
        estimate = where_sure if mostly_mistakes else max(where_sure, where_clear)
        # A wrong label is hidden if the model makes the same mistake.
        most = n * (disagreement + where_sure * own_error)
        # The ends of Clopper and Pearson's 95% intervals.
        low = betaincinv(sure, n - sure + 1, 0.025) / (1 - _SURE) if sure else 0.0
        high = betaincinv(most + 1, n - most, 0.975) if most < n else 1.0
        # Between Gaussian classes, the share of confident mistakes is about the error squared.
        low = float(np.clip(low - own_error**2, 0, where_sure))
        return Rates(disagreement, where_sure, estimate, low, high, own_error, mostly_mistakes)

    def trusted(self) -> bool:
        """Whether the model beats chance, and errs too seldom to be confused with the noise."""
        rates, chance_error = self.rates(), 1 - 1 / self._classes
        narrow = rates.own_error <= _MOST_OWN_ERROR or rates.where_sure >= rates.disagreement / 2
        # An error that is small among all the examples can be most of a minority.
        decisive = rates.own_error <= self._lead() * self._minority / 2
        return bool(rates.high < chance_error and narrow and decisive and not self.lopsided)

    def flags(self) -> np.ndarray:
        """Disagreements with high odds against the label. More label noise lowers the threshold."""
        # Each confidence is relative to its class's highest, since a rare class's may all be low.
        highest = np.zeros(self._classes)
        np.maximum.at(highest, self._label, self._confidence)
        with np.errstate(divide="ignore", invalid="ignore"):
            odds = self._top / highest[self._suggested] * highest[self._label] / self._confidence
        odds = np.where(self._differs, np.nan_to_num(odds), 0)
        flags, trusted = odds > _STRICT_ODDS, self.trusted()
        for rows in self.splits.values():
            if trusted and not (rates := self.rates(rows)).mostly_mistakes:
                # An unsure model gives low odds, so flag at least as many as are surely wrong.
                enough = np.quantile(odds[rows], 1 - rates.where_sure)
                flags |= rows & (odds > max(1, min(enough, _ODDS * (1 - 2 * rates.where_sure))))
        return flags

    def _told_apart(self) -> np.ndarray:
        """Whether the model can tell each example's labelled class from its suggested one.

        Among the examples that are suggested the first, its labels must outnumber the second's by
        over a standard error.
        """
        counts = np.zeros((self._classes, self._classes), np.int32)  # [suggested, label]
        np.add.at(counts, (self._suggested, self._label), 1)
        own, rival = counts[self._label, self._label], counts[self._label, self._suggested]
        return own - rival > np.sqrt(own + rival)

    def _lead(self) -> float:
        """How far a suggested class outnumbers the label, among its typical examples.

        It is a share of those examples, and a mean over the disagreements. Near 0, a class that
        the model can't tell from another looks like one that is half mislabelled.
        """
        sure, leads = self._typicality > _SURE, []
        for suggested in np.unique(self._suggested[self._differs]):
            rows = self._suggested == suggested
            counts = np.bincount(self._label[rows & sure], minlength=self._classes)
            rivals = counts[self._label[rows & self._differs]]
            leads.append((counts[suggested] - rivals) / max(1, counts.sum()))
        return float(np.concatenate(leads).mean()) if leads else 1.0
