"""The best linear classifier, which linear networks are expected to converge to."""

import numpy as np
from scipy.optimize import minimize

from pcbias._conditions.condition import Condition
from pcbias._data.spectrum import Spectrum
from pcbias._theory.scope import class_basis, is_softmax

# Separable data have no finite logistic optimum, so half this times the mean squared logit is
# added to the loss. Unlike a penalty on weights, it treats all PCs alike, and whitening leaves
# the optimal classifier as it was.
LOGIT_PENALTY = 1e-3
_CACHED = 2**17  # This many inputs stay in the cache between the two products that read them.
_LEAST_ROWS = 32
_FEW_CLASSES = 5


def optimum(c: Condition, x: np.ndarray, y: np.ndarray, classes: int, span: Spectrum) -> np.ndarray:
    """The optimal weights [classes, q], within the data's span, if `scope.covers_loss`.

    `span` gives that span (of the centred data, with a bias) and roughly the variance along each
    of its directions. In those units the problem is well conditioned, whatever the spectrum.
    """
    from threadpoolctl import threadpool_limits  # Here, so that the benchmark does without it.

    softmax, bias = is_softmax(c), c.has_biases
    scale = span.eigenvalues**-0.5
    targets = np.eye(classes)[:, y]
    # Under cross-entropy the best logits sum to zero, which leaves one vector fewer to find.
    free = class_basis(c, classes)
    chunk = max(_CACHED // x.shape[1], _LEAST_ROWS, 2 * len(free))
    buffer = np.empty((chunk, x.shape[1]))
    centre = x.mean(axis=0, dtype=np.float64) if bias else np.zeros(x.shape[1])

    def weights(theta: np.ndarray) -> np.ndarray:
        return _times(theta.reshape(len(free), -1)[:, :-1] * scale, span.directions)

    def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
        w = weights(theta)
        offset = theta.reshape(len(free), -1)[:, -1] - w @ centre
        total, d_weights, d_offset = 0.0, np.zeros_like(w), np.zeros(len(free))
        for start in range(0, len(x), chunk):
            part, rows = slice(start, start + chunk), buffer[: len(x) - start]
            rows[:] = x[part]
            logits = free.T @ (_times(w, rows.T) + offset[:, None])
            value, d_logits = _loss(logits, targets[:, part], softmax)
            delta = free @ d_logits
            total += value
            d_weights += _times(delta, rows)
            d_offset += delta.sum(axis=1)
        along = _times(d_weights - np.outer(d_offset, centre), span.directions.T) * scale
        return total / len(x), np.column_stack([along, d_offset * bias]).ravel() / len(x)

    start = np.zeros(len(free) * (span.rank + 1))
    options = {"gtol": 1e-7, "ftol": 0, "maxiter": 2000}
    with threadpool_limits(1):  # Threads only slow products this small.
        best = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
        return free.T @ weights(best)


def _times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a b. For a matrix product BLAS first copies b, so a few rows are quicker one by one."""
    return (a[:, None] @ b)[:, 0] if len(a) <= _FEW_CLASSES else a @ b


def _loss(logits: np.ndarray, targets: np.ndarray, softmax: bool) -> tuple[float, np.ndarray]:
    """The summed loss, and its gradient in the logits [classes, examples]."""
    if not softmax:
        return 0.5 * np.sum((logits - targets) ** 2), logits - targets
    log_p = logits - np.logaddexp.reduce(logits, axis=0)
    value = 0.5 * LOGIT_PENALTY * np.sum(logits**2) - np.sum(targets * log_p)
    return value, np.exp(log_p) - targets + LOGIT_PENALTY * logits
