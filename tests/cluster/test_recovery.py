"""After each disaster the tables equal an undisturbed run's, and they open in pandas throughout."""

import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from helpers import assert_same_results, pcbias, read, wait_until
from hosts import needs_root
from mlflow_runs import runs
from pcbias._store.schemas import SCHEMAS


@pytest.fixture
def store(tmp_path, undisturbed):
    """A fresh store's path, read over and over during the test, and compared when it ends."""
    path, errors, stop = tmp_path / "store", [], threading.Event()

    def keep_reading():
        while not stop.wait(0.3):
            for table in (table for table in (*SCHEMAS, "convergence") if (path / table).exists()):
                try:
                    read(path, table)
                except Exception as error:
                    errors.append(error)

    reader = threading.Thread(target=keep_reading)
    reader.start()
    yield path
    stop.set()
    reader.join()
    assert not errors
    assert_same_results(path, undisturbed, exact=True)
    metrics = [
        {name: run.data.metrics for name, run in runs(s).items()} for s in (path, undisturbed)
    ]
    assert metrics[0] == metrics[1]
    assert not list(path.glob("checkpoints/*"))


@contextlib.contextmanager
def running(store, slow):
    command = [sys.executable, "-m", "pcbias", "run", "--store", store, *slow]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A background shell passes on SIG_IGN, and the sweep would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, start_new_session=True, **output) as process:
        try:
            yield process
        finally:
            process.kill()


def descendants(pid):
    found = []
    with contextlib.suppress(OSError):
        for path in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, path.read_text().split()):
                found += [child, *descendants(child)]
    return found


def title(pid):
    """Empty for a process that has ended."""
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text()
    return ""


def finish(store, slow):
    result = pcbias("run", "--store", store, *slow)
    assert result.returncode == 0, result.stderr


def test_kill_9_of_a_worker(store, slow, gate):
    with running(store, slow) as sweep:
        gate.wait(store)
        victims = wait_until(
            lambda: [
                p for p in descendants(sweep.pid) if title(p).startswith("ray::ResourceTrainable")
            ]
        )
        os.kill(victims[0], signal.SIGKILL)
        gate.open()
        output = sweep.communicate(timeout=300)[0]
    assert sweep.returncode == 0 and "worker died" in output and "Traceback" not in output


def test_kill_9_of_the_driver_at_random_moments(store, slow):
    rng = random.Random(0)
    for line in ("to train", "Training", "Training", "Updating"):
        with running(store, slow) as sweep:
            for said in sweep.stdout:
                if line in said:
                    time.sleep(rng.uniform(7, 12) if line == "Training" else rng.uniform(0, 10))
                    break
            children = descendants(sweep.pid)
        wait_until(lambda: not any(map(title, children)))  # noqa: B023
    finish(store, slow)


def test_ctrl_c(store, slow, gate):
    with running(store, slow) as sweep:
        gate.wait(store)
        children = descendants(sweep.pid)
        os.killpg(sweep.pid, signal.SIGINT)
        output = sweep.communicate(timeout=60)[0]
    assert sweep.returncode == 130 and "Traceback" not in output, output
    assert len(read(store, "members")) < 36
    wait_until(lambda: not any(map(title, children)))
    gate.open()
    finish(store, slow)


@needs_root
def test_a_full_disk(store, slow, tmp_path):
    (small := tmp_path / "small").mkdir()
    # MLflow's database takes a megabyte of it, which leaves room for a block or two.
    script = 'mount -t tmpfs -o size=2800k none small; "$@"; s=$?; cp -r small/store full; exit $s'
    sweep = [sys.executable, "-m", "pcbias", "run", "--store", small / "store", *slow]
    sweep += ["--checkpoint-every", "999"]  # So that it is a commit that meets the full disk.
    command = ["unshare", "--mount", "bash", "-c", script, "bash", *sweep]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 1 and "No space left" in result.stderr
    assert "Traceback" not in result.stderr
    shutil.move(tmp_path / "full", store)
    assert 0 < len(read(store, "members")) < 36
    finish(store, slow)


def test_two_sweeps_started_together_on_a_fresh_store(store, slow):
    with running(store, slow) as a, running(store, slow) as b:
        outputs = [sweep.communicate(timeout=400)[0] for sweep in (a, b)]
    assert (a.returncode, b.returncode) == (0, 0) and "Warning" not in "".join(outputs), outputs
