"""Trains a block of diagonal networks, and records their `trajectory`."""

import time
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from pcbias._base.version import provenance
from pcbias._conditions.settings import NO_DATA_ID, Condition
from pcbias._data.prepare import Prepared
from pcbias._models.diagonal import solvers
from pcbias._models.diagonal.cost import RECORDS
from pcbias._models.diagonal.network import quasi_norm
from pcbias._models.diagonal.problem import Problem
from pcbias._store.schemas import BlockResults, build, per_member

_RESCALING = 3.0  # Not a power of two, which would leave the rounding as it was.
_SCHEMA = per_member(
    step=pa.int64(),
    **dict.fromkeys(("time", "loss", "quasi_norm", "balance_drift"), pa.float64()),
    **dict.fromkeys(("scale_error", "radial_gradient"), pa.float64()),
    skipped=pa.int64(),
    weights=pa.list_(pa.float64()),
)


class DiagonalEnsemble:
    between_epochs = False  # A run is short, so it never offers a checkpoint.

    def __init__(self, condition: Condition, data: Prepared | None, members: Sequence[int]) -> None:
        self._started = time.perf_counter()
        self._condition, self._id = (
            condition,
            condition.identity(data.data_id if data else NO_DATA_ID),
        )
        self._members = list(members)
        self._problem = Problem(condition, data, members)
        early, late = (
            f(1, condition.steps, RECORDS // 2).round() for f in (np.geomspace, np.linspace)
        )
        steps = np.unique([0, *early, *late]).astype(np.int64)
        layers = np.repeat(self._problem.start[None], len(steps), axis=0)
        self._path = solvers.Path(steps, layers, np.zeros((len(steps), len(members)), np.int64))

    def __iter__(self) -> Iterator[float]:
        for row in np.flatnonzero(~np.isfinite(self._problem.whole(self._problem.start)[0])):
            reason = (
                "the start has no between-class scatter (wᵀS_b w = 0), so its loss is undefined"
            )
            self._path.stopped[int(row)] = reason
        solve = solvers.flow if self._condition.solver == "flow" else solvers.descend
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
            _SCHEMA,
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
