"""What can be recorded, and of which conditions. Each measurement is a table of the store."""

from collections.abc import Callable, Collection

from pcbias._spec.settings import Condition

ALWAYS_MEASURED = ("accessibility", "curves", "predictions")
FORECAST = "forecast"  # It needs no member, so the head computes it.


def _in_theory(c: Condition) -> bool:
    return c.plain_descent and c.loss == "squared"


ON_REQUEST: dict[str, Callable[[Condition], bool]] = {
    # Batch norm makes VGG-19's linear approximation depend on the batch.
    "convergence": lambda c: c.dense or c.model in ("stvgg", "linear-stvgg"),
    "gradient_scale": lambda c: c.model == "linear",
    "step_residual": _in_theory,
    "evolution": lambda c: _in_theory(c) and not (c.whitened or c.amplified),
    "projections": lambda c: c.classifier,
    "penultimate": lambda c: c.classifier and not c.linear,
    FORECAST: lambda c: c.plain_descent,
}


def basic(condition: Condition) -> tuple[str, ...]:
    """What every member of this condition records."""
    return ("trajectory",) if condition.diagonal else ALWAYS_MEASURED


def per_member(condition: Condition, asked: Collection[str]) -> tuple[str, ...]:
    """The basic measurements, and those asked for that apply."""
    further = (m for m in asked if m != FORECAST and ON_REQUEST[m](condition))
    return tuple(sorted({*basic(condition), *further}))
