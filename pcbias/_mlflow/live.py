"""The run's side of live tracking: a process of its own follows the store, and writes to MLflow.

Training never talks to that process, so no tracking server can slow it or fail it.
"""

import contextlib
import json
import os
import secrets
import subprocess
import sys

from pcbias._base.errors import Error
from pcbias._mlflow import is_installed, update_mlflow
from pcbias._mlflow.backend import Warn
from pcbias._store.store import Store
from pcbias.analysis._report.folder import Report

WARNING, DONE = "warning:", "done"  # The follower's lines. A warning's text follows, as JSON.
_GRACE = 10  # Seconds for it to mark the runs of an interrupted sweep.


class LiveTracking:
    def __init__(self, location: str, wanted: bool, warn: Warn) -> None:
        self.token, self._warn = secrets.token_hex(8), warn
        self.wanted = wanted and is_installed()
        # Now, since Ray starts under another HOME, and MLflow's credentials may be in the user's.
        self._location, self._environment = location, dict(os.environ)
        self._process: subprocess.Popen[str] | None = None

    def start(self) -> None:
        """Unless it has been started."""
        if not self.wanted or self._process:
            return
        # Inside a store, its `mlflow` folder must not shadow the package.
        switches = {"PYTHONSAFEPATH": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with contextlib.suppress(OSError):
            self._process = subprocess.Popen(
                [sys.executable, "-m", "pcbias._mlflow.follower", self._location, self.token],
                env=self._environment | switches,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                errors="replace",
                process_group=0,  # Ctrl-C must leave it time to mark the runs.
            )

    def finish(self, store: Store, report: Report) -> None:
        """Bring MLflow up to the report, or warn. The follower does it, if it is there."""
        if self._process and self._relay(self._process.communicate(f"{report.stamp}\n")[0]):
            return
        try:
            update_mlflow(store, report, self._warn)
        except Error as error:  # MLflow is a view, so the sweep has still succeeded.
            self._warn(str(error))

    def close(self) -> None:
        if (process := self._process) and process.returncode is None:
            with process:
                try:
                    self._relay(process.communicate(timeout=_GRACE)[0])
                except (subprocess.TimeoutExpired, ValueError):  # Or `finish` was interrupted.
                    pass
                finally:
                    process.kill()

    def _relay(self, output: str) -> bool:
        """Show the follower's warnings. Returns whether it reached its end."""
        lines = output.splitlines()
        for line in lines:
            if line.startswith(WARNING):
                self._warn(json.loads(line.removeprefix(WARNING)))
        return DONE in lines
