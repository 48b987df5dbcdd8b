"""The environment and fixtures that all tests share.

Imports of libraries wait for the fixtures that need them, so that a run starts quickly.
"""

import compileall
import gc
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

import warm_python

_CACHE = tempfile.TemporaryDirectory(prefix="cache-")
for name in ("MLFLOW_TRACKING_URI", "PCBIAS_PRESET", "PCBIAS_STORE"):
    os.environ.pop(name, None)
os.environ.update(
    PCBIAS_CACHE=_CACHE.name,
    RAY_ADDRESS="local",  # Never a developer's own cluster.
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    AWS_EC2_METADATA_DISABLED="true",
    OMP_NUM_THREADS="1",  # The tests run side by side.
    RAY_worker_niceness="0",  # Or the other tests would starve Ray's workers.
    MLFLOW_LOGGING_LEVEL="ERROR",  # As pcbias sets it, but the warm server imports MLflow first.
)
if "PYTEST_XDIST_WORKER" not in os.environ:  # Once, and not again in each worker.
    # A shell's background job ignores Ctrl-C, and so would every process that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["WARM_PYTHON"] = warm_python.start()
    # Under PYTHONDONTWRITEBYTECODE, every process would compile the source again.
    for package in ("pcbias", "analysis", "sweeps"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=2)

SLOW_FOLDERS = "e2e", "mlflow_view", "store", "run", "release", "analysis"


def pytest_collection_modifyitems(items):
    """The folders with long tests go first, so that the workers finish together."""
    items.sort(key=lambda item: (*SLOW_FOLDERS, item.path.parent.name).index(item.path.parent.name))


def pytest_collection_finish():
    if "mlflow" in sys.modules:
        from mlflow_template import reuse_empty_database

        reuse_empty_database(Path(os.environ["WARM_PYTHON"]).parent)
    gc.freeze()  # The libraries are loaded by now, and the collector would walk them many times.


@pytest.fixture
def warm_children(monkeypatch):
    """The processes that pcbias and Ray start from this one have their libraries imported."""
    monkeypatch.setattr(sys, "executable", os.environ["WARM_PYTHON"])


@pytest.fixture(scope="session")
def swept(tmp_path_factory):
    """A small sweep, run once through the real command line. Copy the store before changing it."""
    from helpers import SMALL, pcbias

    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:  # The workers share it.
        folder = folder.parent
    store, saved = folder / "swept", folder / "swept.pickle"
    with FileLock(folder / "swept.lock"):
        if not saved.exists():
            saved.write_bytes(pickle.dumps(pcbias("run", "loc", "--store", store, *SMALL)))
    result = pickle.loads(saved.read_bytes())
    assert result.returncode == 0, result.stderr
    return store, result


@pytest.fixture(scope="session")
def aws_server():
    from helpers import answers, free_port, wait_until

    port = free_port()
    # One request at a time: under moto's threads, two conditional writes can both win.
    serve = (
        "import moto.server as m, werkzeug.serving as w; "
        f"w.run_simple('127.0.0.1', {port}, m.DomainDispatcherApplication(m.create_backend_app))"
    )
    command = [sys.executable, "-c", serve]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: answers(port))
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture
def aws(aws_server, monkeypatch, tmp_path):
    """Points the AWS SDKs at the server on loopback, which has a bucket named `lab`."""
    import boto3

    for name, value in {
        "AWS_ENDPOINT_URL": aws_server,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "PCBIAS_CACHE": str(tmp_path / "cache"),
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    boto3.client("s3").create_bucket(Bucket="lab")


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """A tiny store of trained and recorded members. Copy it before changing it."""
    from damage import Undisturbed

    return Undisturbed(tmp_path_factory.mktemp("undisturbed"))
