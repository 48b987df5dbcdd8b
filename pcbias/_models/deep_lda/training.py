"""Trains a block of diagonal networks, and records their `trajectory`.

It has two solvers: gradient descent on the layers, and the flow that descent approximates.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from pcbias._base.version import provenance
from pcbias._conditions.condition import NO_DATA_ID, Condition
from pcbias._data.prepare import Prepared
from pcbias._models.deep_lda.network import Problem, quasi_norm
from pcbias._store.schemas import BlockResults, build

BLOW_UP = 1e6  # Of the quasi-norm over its start.
_TOLERANCES = {"rtol": 1e-11, "atol": 1e-13}
_MOST_SOLVER_STEPS = 200_000
_RESCALING = 3.0  # Not a power of two, which would leave the rounding as it was.


class DiagonalEnsemble:
    between_epochs = False  # A run is short, so it never offers a checkpoint.

    def __init__(
        self, condition: Condition, data: Prepared | None, members: Sequence[int], records: int
    ) -> None:
        self._started = time.perf_counter()
        self._condition = condition
        self._id = condition.identity(data.data_id if data else NO_DATA_ID)
        self._members = list(members)
        self._problem = Problem(condition, data, members)
        early, late = (
            f(1, condition.steps, records // 2).round() for f in (np.geomspace, np.linspace)
        )
        steps = np.unique([0, *early, *late]).astype(np.int64)
        layers = np.repeat(self._problem.start[None], len(steps), axis=0)
        self._path = Path(steps, layers, np.zeros((len(steps), len(members)), np.int64))

    def __iter__(self) -> Iterator[float]:
        for row in np.flatnonzero(~np.isfinite(self._problem.whole(self._problem.start)[0])):
            reason = (
                "the start has no between-class scatter (wᵀS_b w = 0), so its loss is undefined"
            )
            self._path.stopped[int(row)] = reason
        solve = flow if self._condition.solver == "flow" else descend
        return solve(self._problem, self._condition.lr, self._path)

    def results(self) -> BlockResults:
        stopped = self._path.stopped
        rows = [row for row in range(len(self._members)) if row not in stopped]
        tables = {"trajectory": self._table(rows)} if rows else {}
        reasons = {self._members[row]: reason for row, reason in stopped.items()}
        seconds = time.perf_counter() - self._started
        return BlockResults.of(self._id, self._members, reasons, tables, seconds, provenance("cpu"))

    def _table(self, rows: list[int]) -> pa.Table:
        path = self._path
        with np.errstate(all="ignore"):  # Only stopped members overflow, and they are left out.
            records = [self._record(u) for u in path.layers]
        columns = {key: np.stack([record[key] for record in records]) for key in records[0]}
        step = np.tile(path.steps, len(rows))
        return build(
            "trajectory",
            len(step),
            condition=self._id,
            member=np.repeat(np.array(self._members)[rows], len(path.steps)),
            step=step,
            time=step * self._condition.lr,
            **{
                key: np.concatenate(values.swapaxes(0, 1)[rows])
                for key, values in (columns | {"skipped": path.skipped}).items()
            },
        )

    def _record(self, u: np.ndarray) -> dict[str, np.ndarray]:
        start = self._problem.start
        loss, gradient = self._problem.whole(u)
        rescaled = self._problem.whole(np.concatenate([_RESCALING * u[:1], u[1:]]))[0]
        # The laws are u_l² - u_k² = constant, so the layers' squares must all move alike.
        gaps = np.ptp(u**2 - start**2, axis=0).max(axis=-1)
        return {
            "loss": loss,
            "quasi_norm": quasi_norm(u),
            "balance_drift": gaps / (start**2).mean(axis=(0, 2)),
            "scale_error": np.abs(rescaled - loss) / (1 + loss),
            "radial_gradient": np.abs(np.vecdot(u[0], gradient[0])) / (1 + loss),
            "weights": u.prod(axis=0) * self._problem.signs,
        }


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
