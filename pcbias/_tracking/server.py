"""Serves MLflow's UI on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from http.client import HTTPConnection

from pcbias._base.errors import Error, InputError, first_line
from pcbias._tracking.backend import VIEW, Backend

_HOST = "127.0.0.1"
_GUARD = ["/bin/sh", "-c", "read _; kill -TERM 0"]


def runs_page(address: str, experiment_id: str) -> str:
    """MLflow opens on its pages for language models unless the link says otherwise."""
    page = f"{address.rstrip('/')}/#/experiments/{experiment_id}/runs"
    return f"{page}?workflowType=machine_learning&viewStateShareKey={VIEW}"


def check_port(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Can't serve on port {port}: {first_line(error)}. Choose another with --port."
        ) from error


def serve(backend: Backend, port: int, on_ready: Callable[[str], None]) -> None:
    """Run the server until this process ends."""
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1"]
    command += ["--host", _HOST, "--port", str(port), "--backend-store-uri", backend.uri]
    command += ["--artifacts-destination", backend.artifacts.as_uri()]
    environment = os.environ | {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "PYTHONSAFEPATH": "1",  # Inside a store, its `mlflow` folder must not shadow the package.
    }
    log = backend.folder / "server.log"
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    # The guard ends its process group once its input closes, as it does however this process ends.
    with (
        subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0) as guard,
        log.open("w") as output,
        subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=guard.pid,
        ) as server,
    ):
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.2)
            if server.poll() is None:
                on_ready(f"http://{_HOST}:{port}")
            server.wait()
        finally:
            guard.communicate()
            server.wait()
    raise Error(f"MLflow's server stopped with status {server.returncode}. Its log is {log}.")


def _answers(port: int) -> bool:
    connection = HTTPConnection(_HOST, port, timeout=2)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
