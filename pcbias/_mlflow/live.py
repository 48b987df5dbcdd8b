"""What a run calls to update MLflow. It imports MLflow only if there is something to write.

During training, a separate process (follower.py) reads the store and writes to MLflow. Training
never talks to that process, so a tracking server can't slow a sweep or fail it.
"""

import contextlib
import importlib.util
import itertools
import json
import os
import secrets
import subprocess
import sys
import warnings

from pcbias._base.errors import Error
from pcbias._mlflow.backend import Backend, Warn
from pcbias._store.store import Store
from pcbias.analysis._report.folder import Report

WARNING, DONE = "warning:", "done"  # What the follower prints. A warning's text follows, as JSON.
_RUNS = itertools.count()
_GRACE = 10  # Seconds for the follower to mark the runs of an interrupted sweep.


class LiveTracking:
    def __init__(self, location: str, wanted: bool, warn: Warn) -> None:
        self.token, self._warn = secrets.token_hex(8), warn
        self.wanted = wanted and _is_installed()
        self._location = location
        self._process: subprocess.Popen[str] | None = None

    def start_early(self) -> None:
        """The follower then imports MLflow and makes its database while the first members train.

        A process that runs many short sweeps does better to import MLflow itself, once.
        """
        if self.wanted and next(_RUNS) == 0 and "mlflow" not in sys.modules:
            self.start()

    def start(self) -> None:
        """Start the follower, unless it is running or isn't wanted."""
        if not self.wanted or self._process:
            return
        # Inside a store, its `mlflow` folder must not shadow the package.
        switches = {"PYTHONSAFEPATH": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with contextlib.suppress(OSError):
            self._process = subprocess.Popen(
                [sys.executable, "-m", "pcbias._mlflow", self._location, self.token],
                env=os.environ | switches,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                errors="replace",
                process_group=0,  # Ctrl-C must leave it time to mark the runs.
            )

    def finish(self, store: Store, report: Report, ran: list[str]) -> None:
        """Bring MLflow up to the report, or warn. The follower does it, if it is running."""
        line = json.dumps([report.stamp, report.sweeps, ran])
        if self._process and self._relay(self._process.communicate(f"{line}\n")[0]):
            return
        try:
            update_mlflow(store, report, self._warn, ran)
        except Error as error:  # MLflow is a view, so the sweep has still succeeded.
            self._warn(str(error))

    def close(self) -> None:
        """Stop the follower. If the sweep was interrupted, it first marks the runs as killed."""
        if (process := self._process) and process.returncode is None:
            with process:
                try:
                    self._relay(process.communicate(timeout=_GRACE)[0])
                except (subprocess.TimeoutExpired, ValueError):  # Or `finish` was interrupted.
                    pass
                finally:
                    process.kill()

    def _relay(self, output: str) -> bool:
        """Show the follower's warnings. Returns whether it finished."""
        lines = output.splitlines()
        for line in lines:
            if line.startswith(WARNING):
                self._warn(json.loads(line.removeprefix(WARNING)))
        return DONE in lines


def update_mlflow(
    store: Store, report: Report, warn: Warn = warnings.warn, ran: list[str] | None = None
) -> None:
    """Bring MLflow up to the report. Sweeps in `ran`, or else all, are checked run by run."""
    backend = Backend.of(store)
    with backend.explained():
        if backend.shows(report.stamp):
            return
        if not _is_installed():
            raise Error(
                "MLflow wasn't updated, because mlflow isn't installed. The results are stored, "
                "and `pcbias ui` catches up wherever it is."
            )
        from pcbias._mlflow.sync import sync  # MLflow takes seconds to import.

        sync(store, report.studies, warn, report.sweeps, report.sweeps if ran is None else ran)
        backend.mark(report.stamp)


def _is_installed() -> bool:
    return importlib.util.find_spec("mlflow") is not None
