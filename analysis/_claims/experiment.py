"""`@pcbias.experiment`, and the list of built-in experiments. Each is analysis/NAME.py."""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, overload

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.condition import Condition
from pcbias._conditions.rules import listed
from pcbias._conditions.user_code.code import name_of
from pcbias.analysis._claims.claim import Claim
from pcbias.analysis._claims.needs import Needs
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.study import USERS_EXPERIMENT

# The papers' experiments, in the order in which the report and `pcbias run paper` take them.
PAPERS = (
    "gradient_scale",
    "weight_evolution",
    "initialisation",
    "convergence",
    "projection",
    "learning_order",
    "whitening",
    "discriminability",
    "spectral_bias",
    "early_stopping",
    "random_labels",
    "separable_labels",
    "deep_lda",
)
HYPOTHESES = "optimisers", "sources", "pruning"  # Built in, with no earlier result to reproduce.
_ABOUT_NEIGHBOURS = "discriminability", "spectral_bias"
_PACKAGE = "pcbias.analysis"
Assess = Callable[[Evidence], Iterable[Any]]


@dataclass(frozen=True, eq=False, repr=False)
class Experiment:
    """What `experiment` makes of a function."""

    function: Assess
    claims: Sequence[Claim] = ()
    measure: Sequence[Any] = ()
    # What to warn of before training, given the size of the smallest ensemble.
    caution: Callable[[int], str | None] = lambda _: None
    needs: Needs | None = None  # Every built-in one has them, for its script.

    def __post_init__(self) -> None:
        object.__setattr__(self, "claims", tuple(listed(self.claims)))
        object.__setattr__(self, "measure", tuple(listed(self.measure)))
        try:
            inspect.signature(self.function).bind(None)
        except TypeError as error:
            raise InputError(
                f"An experiment is a function of one argument, the evidence, not {self.function!r}."
            ) from error
        if not isinstance(self.needs, Needs | None):
            raise InputError("needs= is for pcbias's own experiments. Name tables with measure=.")
        if not all(isinstance(claim, Claim) for claim in self.claims):
            raise InputError(f"The claims of {self.name} must each be a pcbias.analysis.Claim.")

    def __call__(self, evidence: Evidence) -> Iterable[Any]:
        return self.function(evidence)

    def __repr__(self) -> str:
        return f"<Experiment {self.name}>"

    @property
    def built_in(self) -> bool:
        return self._module.rpartition(".")[0] == _PACKAGE

    @property
    def of_papers(self) -> bool:
        return self.label in PAPERS

    @property
    def wants_neighbours(self) -> bool:
        """A user's may read any score."""
        return not self.built_in or self.name in _ABOUT_NEIGHBOURS

    def objection(self, conditions: Iterable[Condition]) -> str:
        """Why its claims can't be decided on these conditions. Empty if they can."""
        found = (self.needs.objection(each) for each in conditions) if self.needs else ()
        return next((f"The claim isn't about conditions with {s}." for s in found if s), "")

    def check(self, ensembles: Sequence[tuple[Condition, int]]) -> list[str]:
        """Warnings about a sweep before it trains, given each condition and its members.

        Raises `InputError` if the experiment's claims can't apply to those conditions.
        """
        if self.of_papers and any(condition.holdout for condition, _ in ensembles):
            raise InputError(
                f"The claims of {self.label} are about networks that see every example. Leave "
                "holdout out, or use it in another sweep."
            )
        sizes = [members for condition, members in ensembles if condition.classifier]
        return [caution] if sizes and (caution := self.caution(min(sizes))) else []

    @property
    def name(self) -> str:
        return self._module.rpartition(".")[2] if self.built_in else name_of(self.function)

    @property
    def label(self) -> str:
        """Its name in the store."""
        return self.name if self.built_in else USERS_EXPERIMENT + self.name

    @property
    def title(self) -> str:
        """The first line of the function's docstring, or else of its file's."""
        scope = getattr(self.function, "__globals__", {})
        # IPython gives a notebook a docstring of its own, and no file.
        files = scope.get("__doc__") if scope.get("__file__") else None
        own = self.function.__doc__ if inspect.isroutine(self.function) else None
        return next(iter((own or files or "").strip().splitlines()), self.name)

    @property
    def _module(self) -> str:
        return getattr(self.function, "__module__", None) or ""


@overload
def experiment(function: Assess, /) -> Experiment: ...
@overload
def experiment(
    *, claims: Sequence[Claim] = (), measure: Sequence[Any] = (), needs: Needs | None = None
) -> Callable[[Assess], Experiment]: ...
def experiment(
    function: Any = None, /, *, claims: Any = (), measure: Any = (), needs: Any = None
) -> Any:
    """Make a function into a sweep's `analysis`.

    The function takes the `Evidence` of the sweep on one dataset. It yields what `Claim.judge`
    returns, and `Picture`s and `Table`s. They are kept in the store, so a report needs no code.

    `measure` is what the sweep must record. Each of `claims` gets a row of the scoreboard,
    even one that there was nothing to judge on. `needs` is for the built-in experiments' scripts.
    """
    make = functools.partial(Experiment, claims=claims, measure=measure, needs=needs)
    return make if function is None else make(function)


@functools.cache
def built_in_names() -> tuple[str, ...]:
    folder = importlib.import_module(_PACKAGE).__path__
    return tuple(m.name for m in pkgutil.iter_modules(folder) if not m.name.startswith("_"))


def find(name: str) -> Experiment:
    return importlib.import_module(f"{_PACKAGE}.{name}").assess


def checked(analysis: Any) -> str | Experiment:
    if isinstance(analysis, str) and analysis not in built_in_names():
        raise unknown("analysis", analysis, built_in_names())
    if not isinstance(analysis, str | Experiment):
        raise InputError(
            f"analysis takes a name, or a function under @pcbias.experiment, not {analysis!r}."
        )
    return analysis
