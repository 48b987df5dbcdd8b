"""A paper's claim, the rule that judges it, and its row of the scoreboard.

Every rule has one form: a statistic, and the range in which it bears the claim out. The claim is
reproduced if the 95% interval lies inside that range, not reproduced if it lies outside, and
otherwise undecided. A range for a direction starts a little above zero, so that an effect which is
absent can be found absent.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pcbias._store.ledger import Row
from pcbias.analysis._claims.evidence import StoredEnsemble
from pcbias.analysis._stats.interval import UNDEFINED, Interval

REPRODUCED, NOT_REPRODUCED, UNDECIDED = "reproduced", "not reproduced", "undecided"
TOLERANCE = 0.1  # On a correlation that the paper quotes.
_CLASSES = {
    "small-mammals": 5,
    "cats-and-dogs": 2,
    "cifar100": 100,
    "stl10": 10,
    "imagenet20": 20,
    "flower": 2,
}
_MOST_LOST = 0.2  # Of the members, to divergence.
Range = tuple[float, float]


def above(bound: float) -> Range:
    return bound, math.inf


def below(bound: float) -> Range:
    return -math.inf, bound


def near(value: float, tolerance: float = TOLERANCE) -> Range:
    return value - tolerance, value + tolerance


@dataclass(frozen=True)
class Claim:
    id: str
    says: str
    statistic: str
    measure: Callable[..., Interval]
    accept: Range
    part: str = ""
    members: int = 4  # The fewest, in each ensemble, that a verdict may rest on.
    paper: float | None = None  # The paper's number,
    dataset: str = ""  # and the one dataset on which ours can be held to it.

    @property
    def rule(self) -> str:
        low, high = self.accept
        bounds = f"between {low:g} and {high:g}"
        if math.isinf(low) or math.isinf(high):
            bounds = f"below {high:g}" if math.isinf(low) else f"above {low:g}"
        members = f", with {self.members} members or more" if self.members else ""
        return f"{self.statistic}: {bounds}{members}"

    def verdict(self, found: Interval, members: int, dataset: str) -> tuple[str, str]:
        """With the reason, if it is undecided."""
        low, high = self.accept
        if self.dataset and dataset != self.dataset:
            return UNDECIDED, f"The paper's number is for {self.dataset}."
        if members < self.members:
            return UNDECIDED, f"It needs {self.members} members, and has {members}."
        if not all(map(math.isfinite, found)):
            return UNDECIDED, "The statistic is undefined here, as when scores are all tied."
        if low <= found.low and found.high <= high:
            return REPRODUCED, ""
        if found.high < low or found.low > high:
            return NOT_REPRODUCED, ""
        return UNDECIDED, "The interval spans the rule's bound."

    def judge(
        self,
        ensembles: Sequence[StoredEnsemble],
        *inputs: Any,
        part: str = "",
        note: str = "",
        doubt: str = "",
    ) -> "Result":
        """Measure it on `inputs`, which come from the ensembles. A `doubt` leaves it undecided."""
        members = min(len(ensemble.members) for ensemble in ensembles)
        found = self.measure(*inputs) if members >= min(self.members, 2) else UNDEFINED
        verdict, why = self.verdict(found, members, ensembles[0].study.dataset)
        lost = sum(ensemble.diverged for ensemble in ensembles)
        if lost > _MOST_LOST * (lost + sum(len(ensemble.members) for ensemble in ensembles)):
            doubt = "Too many members diverged for the rest to stand for them."
        if self.dataset and not why and not _is_whole(self.dataset, ensembles[0].study.data):
            doubt = f"The paper's number is for all the classes of {self.dataset}."
        if doubt:
            verdict, why = UNDECIDED, doubt
        notes = why, note, f"Members that diverged, and are left out: {lost}." if lost else ""
        parts = ", ".join(filter(None, [self.part, part]))
        return Result(self, parts, found, verdict, " ".join(filter(None, notes)), ensembles)

    def unmeasured(self) -> "Result":
        why = "The store has no ensembles that it can be measured on."
        if self.dataset:
            why = f"Not measured: {self.dataset} wasn't at hand, or isn't part of this preset."
        return Result(self, self.part, UNDEFINED, UNDECIDED, why, ())


def _is_whole(name: str, data: Row) -> bool:
    """A name alone might be a user's file. A subsample counts, and the scale says so."""
    return len(data["classes"]) == _CLASSES[name]


@dataclass(frozen=True)
class Result:
    claim: Claim
    part: str
    found: Interval
    verdict: str
    note: str
    ensembles: Sequence[StoredEnsemble]

    def row(self, sweep: str) -> Row:
        claim, ensembles = self.claim, self.ensembles
        numbers = (value if math.isfinite(value) else None for value in self.found)
        return {
            "claim": claim.id,
            "part": self.part,
            "says": claim.says,
            "rule": claim.rule,
            "paper": claim.paper,
            **dict(zip(("measured", "low", "high"), numbers, strict=True)),
            "verdict": self.verdict,
            "note": self.note,
            "sweep": sweep,
            "dataset": ensembles[0].study.dataset if ensembles else claim.dataset or None,
            "data_id": ensembles[0].study.data_id if ensembles else None,
            "members": min((len(ensemble.members) for ensemble in ensembles), default=0),
            "scale": StoredEnsemble.scale(ensembles) if ensembles else "",
            "conditions": " ".join(ensemble.id for ensemble in ensembles),
        }
