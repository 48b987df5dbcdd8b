"""Reads MLflow back, and runs its server."""

import base64
import contextlib
import re
import subprocess

from mlflow import MlflowClient

from helpers import PYTHON, answers, free_port


def client(where):
    return MlflowClient(where if isinstance(where, str) else f"sqlite:///{where}/mlflow/mlflow.db")


def runs(where, experiment="loc"):
    """An experiment's live runs by name, from a store's folder or a tracking URI."""
    found = client(where).search_runs(
        [client(where).get_experiment_by_name(experiment).experiment_id]
    )
    named = {run.info.run_name: run for run in found}
    assert len(named) == len(found), "a run is doubled"
    return named


@contextlib.contextmanager
def ui(store):
    """`pcbias ui`, and its address once it answers."""
    port = free_port()
    command = [PYTHON, "-m", "pcbias", "ui", str(store), "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert any("MLflow is at" in line for line in process.stdout)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
    assert not answers(port)


def png_in(svg):
    return base64.b64decode(re.search(b'base64,(.*?)"', svg)[1])
