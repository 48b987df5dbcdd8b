"""Two ways along the loss: gradient descent on the layers, and the flow that it approximates."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from pcbias._models.diagonal.network import quasi_norm
from pcbias._models.diagonal.problem import Problem

BLOW_UP = 1e6  # Of the quasi-norm over its start.
_TOLERANCES = {"rtol": 1e-11, "atol": 1e-13}
_MOST_SOLVER_STEPS = 200_000


@dataclass
class Path:
    """The layers at each recorded step, as a solver fills them in."""

    steps: np.ndarray
    layers: np.ndarray  # [records, L, M, d]
    skipped: np.ndarray  # [records, M], minibatches so far that held one class
    stopped: dict[int, str] = field(default_factory=dict)  # Reasons, by row.


def descend(problem: Problem, lr: float, path: Path) -> Iterator[float]:
    """Yields the share of the work that is done."""
    u, skipped = problem.start.copy(), np.zeros_like(path.skipped[0])
    limit = BLOW_UP * quasi_norm(u)
    for record in range(1, len(path.steps)):
        with np.errstate(all="ignore"):  # A member that overflows is named below.
            for _ in range(path.steps[record - 1], path.steps[record]):
                gradient, idle = problem.next_gradient(u)
                u -= lr * gradient
                skipped += idle
            sound = (quasi_norm(u) < limit) & np.isfinite(problem.whole(u)[0])
        for row in np.flatnonzero(~sound):
            reason = f"the weights blew up by step {path.steps[record]:,}; lower lr"
            path.stopped.setdefault(int(row), reason)
        path.layers[record], path.skipped[record] = u, skipped
        if len(path.stopped) == u.shape[1]:
            return
        yield path.steps[record] / path.steps[-1]


def flow(problem: Problem, lr: float, path: Path) -> Iterator[float]:
    """Each member has a solver of its own, so that its step sizes don't depend on its block."""
    members = problem.start.shape[1]
    for row in range(members):
        if row not in path.stopped:
            with np.errstate(all="ignore"):
                _integrate(problem, row, lr * path.steps, path)
        yield (row + 1) / members


def _integrate(problem: Problem, row: int, times: np.ndarray, path: Path) -> None:
    from scipy.integrate import DOP853

    # Balanced layers stay equal, so one stands for all. Solved apart, they would differ by
    # rounding, which is enough to carry a vanishing weight through zero.
    depth = len(problem.start)
    start = problem.start[: 1 if problem.balanced else depth, row]

    def velocity(_: float, flat: np.ndarray) -> np.ndarray:
        u = np.repeat(flat.reshape(len(start), 1, -1), depth // len(start), axis=0)
        return -problem.whole(u, row)[1][: len(start)].ravel()

    solver, done = DOP853(velocity, 0.0, start.ravel(), times[-1], **_TOLERANCES), 1
    for _ in range(_MOST_SOLVER_STEPS):
        if solver.step():  # A message of failure.
            break
        if (reached := int(np.searchsorted(times, solver.t, side="right"))) > done:
            states = solver.dense_output()(times[done:reached]).T
            path.layers[done:reached, :, row] = states.reshape(-1, *start.shape)
            done = reached
        if done == len(times):
            return
    path.stopped[row] = f"the flow is too stiff to follow past time {solver.t:.3g}"
