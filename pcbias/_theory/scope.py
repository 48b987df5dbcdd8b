"""Which forecast suits a condition, and where it can't be trusted. No result has a say in it."""

import math

from pcbias._conditions.settings import Condition
from pcbias._data.dataset import Outline

SPECTRUM, KERNEL = "spectrum", "kernel"
MOST_KERNEL_ROWS = 5000
OVERFLOW = "the forecast overflows, as training is likely to"
_UNSTABLE = "a step overshoots along the top PC, so the squared loss is likely to diverge"
NO_NUMBERS = OVERFLOW, _UNSTABLE  # Doubts that leave no forecast to give.
_MOST_DECAY = 0.1  # Of the weights, over the whole run.


def method_for(c: Condition) -> str:
    return SPECTRUM if c.model == "linear" and not c.bias else KERNEL


def obstacle(c: Condition, data: Outline | None) -> str | None:
    """Why there is no forecast at all."""
    if data is None or not c.classifier:
        return "the theory is of classifiers"
    if c.optimizer != "sgd":
        return "the theory is of SGD"
    if c.flip or c.crop or c.sampled:
        return "the theory has every network see the same examples"
    if method_for(c) == KERNEL and data.train > MOST_KERNEL_ROWS:
        return f"the kernel takes up to {MOST_KERNEL_ROWS:,} training examples, so use --subsample"
    return None


def doubt(c: Condition, examples: int, top_curvature: float, batch_norm: bool) -> str | None:
    """Why a forecast is outside the theory's range. `top_curvature` includes the layers' gain."""
    if not math.isfinite(top_curvature):
        return OVERFLOW
    if c.lr * top_curvature > 2 * (1 + c.momentum):
        return _UNSTABLE if c.loss == "squared" else "a step overshoots along the top PC"
    if batch_norm:
        return "the kernel holds batch norm's statistics fixed"
    steps = c.epochs * math.ceil(examples / c.batch_size)
    if c.lr * c.weight_decay * steps > _MOST_DECAY * (1 - c.momentum):
        return "the theory leaves out weight decay"
    return None
