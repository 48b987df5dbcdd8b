"""The two ways to change runs: through MLflow's client, and by SQL in its database.

The client takes about 100 ms a run in a database, since each of its calls is a transaction of its
own, and it has no call that deletes a metric or a parameter. So it is used only for a server.
"""

import functools
import math
import sys
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunData, RunInfo, RunTag
from mlflow.store.tracking.dbmodels import models
from mlflow.utils.uri import append_to_uri_path

from pcbias._mlflow.run_contents import Point

ENDED = "FINISHED", "FAILED", "KILLED"
RUN_NAME = "mlflow.runName"
_RUNS, _TAGS, _PARAMS, _METRICS, _LATEST = (
    kind.__table__
    for kind in (
        models.SqlRun,
        models.SqlTag,
        models.SqlParam,
        models.SqlMetric,
        models.SqlLatestMetric,
    )
)
_MOST_CHANGES = 1000  # In one transaction, so that the UI never waits long for the lock.


class ClientWrites:
    def __init__(self, client: MlflowClient) -> None:
        self._client = client

    def create(self, experiment: Experiment, name: str, tags: dict[str, str]) -> Run:
        return self._client.create_run(experiment.experiment_id, None, tags, name)

    def tags(self, run: Run) -> dict[str, str]:
        """As they are now."""
        return self._client.get_run(run.info.run_id).data.tags

    def set_tags(self, run: Run, tags: Mapping[str, str]) -> None:
        if tags:
            self._client.log_batch(run.info.run_id, tags=[RunTag(*tag) for tag in tags.items()])

    def log(self, run: Run, params: Mapping[str, str], points: Iterable[Point]) -> None:
        """The metrics get the run's start as their time."""
        metrics = [Metric(key, value, run.info.start_time, step) for key, value, step in points]
        self._client.log_batch(run.info.run_id, metrics, [Param(*each) for each in params.items()])

    def set_status(self, run: Run, status: str, end: int) -> None:
        """`end` is in milliseconds, and is used if the run has ended."""
        if status in ENDED:
            self._client.set_terminated(run.info.run_id, status, end)
        else:
            self._client.update_run(run.info.run_id, status)

    def commit(self) -> None:
        """Call it before the client is used again."""

    def pause(self) -> None:
        """Call it between two runs."""

    def close(self) -> None:
        """Whatever wasn't committed is dropped."""


class SqlWrites(ClientWrites):
    """It writes MLflow's own declarations of its tables, so a new column gets its default."""

    def __init__(self, uri: str) -> None:
        self._engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
        self._connection: sqlalchemy.Connection | None = None
        self._changes = 0

    def create(self, experiment: Experiment, name: str, tags: dict[str, str]) -> Run:
        id, now, tags = uuid.uuid4().hex, int(1000 * time.time()), tags | {RUN_NAME: name}
        uri = append_to_uri_path(experiment.artifact_location, id, "artifacts")
        about: dict[str, Any] = {"user_id": "unknown", "status": "RUNNING", "start_time": now}
        about |= {"end_time": None, "lifecycle_stage": "active", "artifact_uri": uri}
        source = dict.fromkeys(("source_name", "entry_point_name", "source_version"), "")
        keys = {"experiment_id": int(experiment.experiment_id), "source_type": "UNKNOWN"}
        self._insert(_RUNS, id, [{"name": name, **about, **source, **keys}])
        self._insert(_TAGS, id, _pairs(tags))
        info = RunInfo(id, experiment.experiment_id, run_name=name, **about)
        return Run(info, RunData(tags=[RunTag(*tag) for tag in tags.items()]))

    def tags(self, run: Run) -> dict[str, str]:
        return {row.key: row.value for row in self._rows(_TAGS, run)}

    def set_tags(self, run: Run, tags: Mapping[str, str]) -> None:
        self._delete(_TAGS, run, "key", list(tags))
        self._insert(_TAGS, run.info.run_id, _pairs(tags))
        if RUN_NAME in tags:
            self._update(run, name=tags[RUN_NAME])

    def log(self, run: Run, params: Mapping[str, str], points: Iterable[Point]) -> None:
        id, start = run.info.run_id, run.info.start_time
        known = {row.key for row in self._rows(_PARAMS, run)}
        self._insert(_PARAMS, id, _pairs({k: v for k, v in params.items() if k not in known}))
        rows = [
            {"key": key, "step": step, "timestamp": start, "value": value, "is_nan": is_nan}
            for key, step, value, is_nan in sorted({(k, s, *_finite(v)) for k, v, s in points})
        ]
        self._insert(_METRICS, id, rows)
        latest = {row["key"]: row for row in rows}
        for row in self._rows(_LATEST, run):  # The user may log a metric of the same name.
            if row.key in latest and row.step >= latest[row.key]["step"]:
                del latest[row.key]
        self._delete(_LATEST, run, "key", list(latest))
        self._insert(_LATEST, id, list(latest.values()))

    def clear(self, run: Run, params: list[str]) -> None:
        """Delete our metrics, and these parameters."""
        for table in (_METRICS, _LATEST):
            self._delete(table, run, "timestamp", [run.info.start_time])
        self._delete(_PARAMS, run, "key", params)

    def set_status(self, run: Run, status: str, end: int) -> None:
        self._update(run, status=status, **({"end_time": end} if status in ENDED else {}))

    def commit(self) -> None:
        if connection := self._connection:
            self._connection, self._changes = None, 0
            with connection:
                connection.commit()

    def pause(self) -> None:
        if self._changes >= _MOST_CHANGES:
            self.commit()

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _rows(self, table: Any, run: Run) -> Sequence[Any]:
        return self._execute(_selection(table), {"id": run.info.run_id}).all()

    def _insert(self, table: Any, id: str, rows: list[dict[str, Any]]) -> None:
        if rows:
            self._execute(table.insert(), [row | {"run_uuid": id} for row in rows])

    def _delete(self, table: Any, run: Run, column: str, values: list[Any]) -> None:
        if values:
            self._execute(_deletion(table, column), {"id": run.info.run_id, "values": values})

    def _update(self, run: Run, **values: object) -> None:
        self._execute(_RUNS.update().where(_RUNS.c.run_uuid == run.info.run_id), values)

    def _execute(self, statement: Any, values: Any) -> Any:
        self._changes += not statement.is_select
        self._connection = self._connection or self._engine.connect()
        return self._connection.execute(statement, values)


@functools.cache
def _selection(table: Any) -> Any:
    return table.select().where(table.c.run_uuid == sqlalchemy.bindparam("id"))


@functools.cache
def _deletion(table: Any, column: str) -> Any:
    among = table.c[column].in_(sqlalchemy.bindparam("values", expanding=True))
    return table.delete().where(table.c.run_uuid == sqlalchemy.bindparam("id"), among)


def _pairs(values: Mapping[str, str]) -> list[dict[str, Any]]:
    return [{"key": key, "value": value} for key, value in values.items()]


def _finite(value: float) -> tuple[float, bool]:
    """As MLflow stores a number, and whether it stands for NaN."""
    most = sys.float_info.max
    return (0.0, True) if math.isnan(value) else (max(-most, min(value, most)), False)
