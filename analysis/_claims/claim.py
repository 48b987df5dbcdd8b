"""A claim, the rule that judges it, and its row of the scoreboard.

Every rule has one form: a statistic, and the range in which it supports the claim. The claim is
reproduced if the 95% interval lies inside that range, not reproduced if it lies outside, and
otherwise undecided. A range for a direction starts a little above zero, so that an effect which is
absent can be found absent.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

from pcbias._base.errors import InputError
from pcbias._conditions.condition import Condition
from pcbias._conditions.rules import WHOLE
from pcbias._data.dataset import OUTLINES
from pcbias._store.schemas import Row
from pcbias.analysis._stats.health import lost_too_many
from pcbias.analysis._stats.interval import UNDEFINED, Interval, as_columns
from pcbias.analysis._tables.evidence import StoredEnsemble, scale_of

REPRODUCED, NOT_REPRODUCED, UNDECIDED = "reproduced", "not reproduced", "undecided"
# A hypothesis of one's own has no earlier result to reproduce.
_OF_A_HYPOTHESIS = {REPRODUCED: "supported", NOT_REPRODUCED: "not supported"}
TOLERANCE = 0.1  # On a correlation that the paper quotes.
Range = tuple[float, float]


def above(bound: float) -> Range:
    """The range of a claim that its statistic is greater than this."""
    return bound, math.inf


def below(bound: float) -> Range:
    """The range of a claim that its statistic is less than this."""
    return -math.inf, bound


def near(value: float, tolerance: float = TOLERANCE) -> Range:
    """The range of a claim that its statistic is within a tolerance of this."""
    return value - tolerance, value + tolerance


@dataclass(frozen=True)
class Claim:
    """What an experiment `says`, and the rule that decides it.

    `measure` computes an `Interval`, which `statistic` describes in words. `accept` is the range
    that supports the claim: `above(x)`, `below(x)` or `near(x, tolerance)`.
    """

    id: str
    says: str
    statistic: str
    measure: Callable[..., Interval]
    accept: Range
    _: KW_ONLY
    part: str = ""  # Tells apart claims that have one id.
    members: int = 4  # The fewest members that each ensemble needs for a verdict.
    paper: float | None = None  # A published number, to show beside ours.
    dataset: str = ""  # The one dataset on which it can be decided, if there is only one.

    def __post_init__(self) -> None:
        texts = self.id, self.says, self.statistic, self.part, self.dataset
        if not (all(isinstance(text, str) for text in texts) and callable(self.measure)):
            raise InputError(
                f"Claim {self.id!r} needs an id, what it says and its statistic as text, and then "
                "a function that measures it."
            )
        ends = self.accept if isinstance(self.accept, tuple) else ()
        if not (len(ends) == 2 and all(isinstance(e, Real) for e in ends) and ends[0] < ends[1]):
            raise InputError(
                f"Claim {self.id} must accept above(x), below(x) or near(x, tolerance), "
                f"not {self.accept!r}."
            )
        object.__setattr__(self, "members", WHOLE.parse("A claim's members", self.members))
        if not isinstance(self.paper, Real | None):
            raise InputError(f"The paper's number in claim {self.id} can't be {self.paper!r}.")

    @property
    def rule(self) -> str:
        low, high = self.accept
        bounds = f"between {low:g} and {high:g}"
        if math.isinf(low) or math.isinf(high):
            bounds = f"below {high:g}" if math.isinf(low) else f"above {low:g}"
        members = f", with {self.members} members or more" if self.members else ""
        return f"{self.statistic}: {bounds}{members}"

    @property
    def _subject(self) -> str:
        return "The claim" if self.paper is None else "The paper's number"

    def verdict(self, found: Interval, members: int, dataset: str) -> tuple[str, str]:
        """The verdict, and the reason if it is undecided."""
        low, high = self.accept
        if self.dataset and dataset != self.dataset:
            return UNDECIDED, f"{self._subject} is for {self.dataset}."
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
        if (
            not isinstance(ensembles, list | tuple)
            or not ensembles
            or not all(isinstance(each, StoredEnsemble) for each in ensembles)
        ):
            raise InputError("judge takes a list of the ensembles first, and then the inputs")
        members = min(len(ensemble.members) for ensemble in ensembles)
        found = self.measure(*inputs) if members >= min(self.members, 2) else UNDEFINED
        if not isinstance(found, Interval):
            raise InputError(
                f"claim {self.id} must measure an Interval, such as Interval.mean gives, "
                f"and not a {type(found).__name__}"
            )
        verdict, why = self.verdict(found, members, ensembles[0].study.dataset)
        lost = sum(ensemble.diverged for ensemble in ensembles)
        if lost_too_many(sum(len(ensemble.members) for ensemble in ensembles), lost):
            doubt = "Too many members diverged, so the rest aren't a fair sample."
        if not why and any(ensemble.unstable for ensemble in ensembles):
            doubt = "Training is unstable: the loss has risen, and ends above that of a guess."
        if self.dataset and not why and not _is_whole(self.dataset, ensembles[0].study.data):
            doubt = f"{self._subject} is for all the classes of {self.dataset}."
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
    """Whether it has all of that built-in dataset's classes. A subsample counts as whole."""
    return name not in OUTLINES or len(data["classes"]) == OUTLINES[name].classes


@dataclass(frozen=True)
class Result:
    """A claim's verdict on some ensembles."""

    claim: Claim
    part: str
    found: Interval
    verdict: str
    note: str
    ensembles: Sequence[StoredEnsemble]

    @property
    def conditions(self) -> list[Condition]:
        return [ensemble.condition for ensemble in self.ensembles]

    def row(self, sweep: str) -> Row:
        claim, ensembles = self.claim, self.ensembles
        numbers = as_columns("measured", self.found).values()
        return {
            "claim": claim.id,
            "part": self.part,
            "says": claim.says,
            "rule": claim.rule,
            "paper": None if claim.paper is None else float(claim.paper),
            **dict(zip(("measured", "low", "high"), numbers, strict=True)),
            "verdict": self.verdict,
            "note": self.note,
            "sweep": sweep,
            "dataset": ensembles[0].study.dataset if ensembles else claim.dataset or None,
            "data_id": ensembles[0].study.data_id if ensembles else None,
            "members": min((len(ensemble.members) for ensemble in ensembles), default=0),
            "scale": scale_of(ensembles) if ensembles else "",
            "conditions": " ".join(ensemble.id for ensemble in ensembles),
        }


def conclusion(row: Row, built_in: bool) -> str:
    """A row's verdict as people read it. A user's is a hypothesis, unless it cites a paper."""
    verdict: str = row["verdict"]
    published = built_in or row["paper"] is not None
    return verdict if published else _OF_A_HYPOTHESIS.get(verdict, verdict)


def tally(claims: list[Row]) -> str:
    """Such as `3 reproduced, 1 undecided`."""
    verdicts = Counter(row["conclusion"] for row in claims)
    order = *_OF_A_HYPOTHESIS.values(), REPRODUCED, NOT_REPRODUCED, UNDECIDED
    return ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in order if verdicts[verdict])
