"""The run's side of live tracking: a process of its own follows the store, and writes to MLflow.

Training never talks to that process, so no tracking server can slow it or fail it.
"""

import contextlib
import importlib.util
import os
import secrets
import subprocess
import sys

from pcbias._base.errors import Error
from pcbias._store.store import Store
from pcbias._tracking import update_mlflow
from pcbias.analysis._report.folder import Report

DONE, FAULT = "done", "fault:"  # How the follower's last line starts.
_GRACE = 10  # Seconds for it to mark the runs of an interrupted sweep.


class LiveTracking:
    def __init__(self, location: str, wanted: bool) -> None:
        self.token = secrets.token_hex(8)
        self.wanted = wanted and _is_installed()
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
                [sys.executable, "-m", "pcbias._tracking.follower", self._location, self.token],
                env=self._environment | switches,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                process_group=0,  # Ctrl-C must leave it time to mark the runs.
            )

    def finish(self, store: Store, report: Report) -> None:
        """Bring MLflow up to the report. The follower does it if it can, having MLflow loaded."""
        output = self._process.communicate(f"{report.stamp}\n")[0] if self._process else ""
        last = output.rstrip().rpartition("\n")[2]
        if last.startswith(FAULT):
            raise Error(last.removeprefix(FAULT))
        if last != DONE:
            update_mlflow(store, report)

    def close(self) -> None:
        if process := self._process:
            with process:
                try:
                    if process.poll() is None:
                        process.communicate(timeout=_GRACE)
                except (subprocess.TimeoutExpired, ValueError):  # Or `finish` was interrupted.
                    pass
                finally:
                    process.kill()


def _is_installed() -> bool:
    return importlib.util.find_spec("mlflow") is not None
