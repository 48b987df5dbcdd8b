"""Which conditions the theory covers. The rules use the settings and the data, and no result."""

import math

import numpy as np

from pcbias._conditions.condition import Condition
from pcbias._data.dataset import Outline

SPECTRUM, KERNEL = "spectrum", "kernel"  # The two methods of forecasting.
MOST_KERNEL_ROWS = 5000
OVERFLOW = "the forecast overflows, as training is likely to"
_UNSTABLE = "a step overshoots along the top PC, so the squared loss is likely to diverge"
DIVERGENCE = OVERFLOW, _UNSTABLE  # With these caveats, a forecast has no numbers.
_MOST_DECAY = 0.1  # The share that weight decay may take off the weights, over the whole run.


def covers_loss(c: Condition) -> bool:
    """The theory has formulas for softmax cross-entropy and the squared loss, and no others."""
    return bool(c.part("loss").softmax or c.part("loss").quadratic)


def is_softmax(c: Condition) -> bool:
    """Which of those two it is. Ask `covers_loss` first."""
    if not covers_loss(c):
        raise ValueError(f"The theory has no formula for the loss {c.loss}.")
    return bool(c.part("loss").softmax)


def class_basis(c: Condition, classes: int) -> np.ndarray:
    """Orthonormal rows that span the logits which the loss sees. A softmax ignores their mean."""
    from scipy.linalg import helmert  # Reading a store needs this module, and not scipy.linalg.

    return helmert(classes) if is_softmax(c) else np.eye(classes)


def follows_eq4(c: Condition) -> bool:
    """Whether it is a product of matrices under plain SGD, as Hacohen and Weinshall assume."""
    extras = c.bias, c.weight_decay, c.flip, c.crop, c.warmup, c.sampled, c.steps, c.vary == "order"
    steady = c.part("optimizer").plain(c) and c.schedule == "steps"
    return c.dense and c.linear and steady and not any(extras) and covers_loss(c)


def follows_eq4_unlinearised(c: Condition) -> bool:
    """Whether it also has the squared loss, for which they derive Eqs. 2 to 5."""
    return follows_eq4(c) and not is_softmax(c)


def method_for(c: Condition) -> str:
    return SPECTRUM if c.dense and c.linear and not c.bias else KERNEL


def why_no_forecast(c: Condition, data: Outline | None) -> str | None:
    if data is None or not c.classifier:
        return "the theory covers only classifiers"
    if not covers_loss(c):
        return "the theory covers only cross-entropy and the squared loss"
    if not c.part("optimizer").descends:
        return "the theory covers only SGD"
    if c.flip or c.crop or c.sampled:
        return "the theory assumes that all networks see the same examples"
    if c.vary == "order":
        return "the theory assumes that each network has its own start"
    if c.steps:
        return "the theory counts in whole epochs, so give epochs in place of steps"
    if method_for(c) == KERNEL and data.train > MOST_KERNEL_ROWS:
        return f"the kernel takes up to {MOST_KERNEL_ROWS:,} training examples, so use --subsample"
    return None


def caveat(c: Condition, examples: int, top_curvature: float, batch_norm: bool) -> str | None:
    """Why a forecast may be wrong. `top_curvature` includes the layers' gain."""
    if not math.isfinite(top_curvature):
        return OVERFLOW
    if c.lr * top_curvature > 2 * (1 + c.momentum):
        return "a step overshoots along the top PC" if is_softmax(c) else _UNSTABLE
    if batch_norm:
        return "the kernel holds batch norm's statistics fixed"
    steps = c.epochs * math.ceil(examples / c.batch_size)
    if c.lr * c.weight_decay * steps > _MOST_DECAY * (1 - c.momentum):
        return "the theory leaves out weight decay"
    return None
