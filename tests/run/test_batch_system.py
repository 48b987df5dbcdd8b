"""A run keeps to its share of a machine, is private, ends cleanly and leaves nothing behind."""

import contextlib
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import pytest
import torch
from torch import nn

from helpers import PYTHON, assert_same_results, call, images, quickly, save, wait_until
from pcbias import Error, Grid, Sweep, network
from pcbias._base import cpus, scratch
from pcbias._base.interruption import terminable
from pcbias._conditions.user_code import calling
from pcbias._data import memory
from pcbias._run.ray import cluster, node

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize(
    ("membership", "files", "environment", "expected"),
    [
        ("0::/job", {"job/cpu.max": "max 100000"}, {}, 16),
        ("0::/job/step", {"job/cpu.max": "450000 100000", "job/step/cpu.max": "max 1"}, {}, 4),
        ("0::/", {"cpu.max": "50000 100000"}, {}, 1),
        (
            "3:cpu:/a\n2:memory:/",
            {"cpu/cpu.cfs_quota_us": "6", "cpu/cpu.cfs_period_us": "2"},
            {},
            3,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "2"}, {}, 16),
        ("", {}, {"SLURM_CPUS_PER_TASK": "8", "SLURM_CPUS_ON_NODE": "12"}, 8),
        ("", {}, {"SLURM_CPUS_ON_NODE": "12"}, 12),
        ("", {}, {"SLURM_CPUS_PER_TASK": "64"}, 16),
    ],
)
def test_the_tightest_limit_on_cpus_holds(
    membership, files, environment, expected, tmp_path, monkeypatch
):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cpus, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(cpus, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        monkeypatch.setenv(name, environment.get(name, ""))
    assert cpus.allowed() == expected


@pytest.mark.parametrize(
    ("allocation", "megabytes"),
    [({"MEM_PER_NODE": 300}, 300), ({"MEM_PER_CPU": 100, "CPUS_ON_NODE": 4}, 400)],
)
def test_slurms_allocation_limits_memory(allocation, megabytes, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")  # All of it.
    assert memory.limit() > 2**30
    for name, value in allocation.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert memory.limit() == megabytes * 2**20


def test_only_the_users_own_note_names_a_cluster(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS")
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    (tmp_path / "ray").mkdir()
    note = tmp_path / "ray/ray_current_cluster"
    with socket.create_server(("127.0.0.1", 0)) as server:
        note.write_text(address := f"127.0.0.1:{server.getsockname()[1]}")
        assert cluster.cluster_address() == address
        with monkeypatch.context() as another_user:
            another_user.setattr(os, "getuid", lambda: note.stat().st_uid + 1)
            assert cluster.cluster_address() is None
        note.symlink_to(note.rename(tmp_path / "elsewhere"))
        assert cluster.cluster_address() is None


def test_windows_is_sent_to_wsl(monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "win32")
    status, _, errors = call(capsys, "ui")
    assert status == 1 and errors.startswith("Error: ") and "WSL" in errors
    with pytest.raises(Error, match="WSL"):
        importlib.reload(sys.modules["pcbias._run"])


HOLDER = """
import subprocess, sys
from pcbias._base.scratch import scratch_folder
with scratch_folder() as path:
    subprocess.Popen(["sleep", "600"], env={"TMPDIR": path, "JOB": sys.argv[1]})
    print(path, flush=True)
    input()
"""


def processes_of(job):
    """Those that have the variable JOB, with their command lines."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"JOB={job}".encode() in (process / "environ").read_bytes().split(b"\0"):
                found[int(process.name)] = (process / "cmdline").read_text()
    return found


@pytest.fixture
def job(tmp_path, monkeypatch):
    """A TMPDIR that is too long for a socket and has a space. It also marks the job's processes."""
    (folder := tmp_path / "scratch/projects/a group/jobs/1234567/node01").mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("JOB", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    for id in processes_of(folder):
        os.kill(id, signal.SIGKILL)


@pytest.mark.parametrize("cleaner_too", [False, True])
def test_after_a_kill_the_cleaner_or_else_the_next_run_clears_up(job, cleaner_too):
    command, pipes = [sys.executable, "-c", HOLDER, job], {"stdin": -1, "stdout": -1}
    with subprocess.Popen(command, text=True, **pipes) as holder:
        link = Path(holder.stdout.readline().strip())
        with scratch.scratch_folder():
            assert link.exists() and len(list(job.iterdir())) == 2  # One in use is left alone.
        if cleaner_too:
            (cleaner,) = (id for id, line in processes_of(job).items() if "scratch.py" in line)
            os.kill(cleaner, signal.SIGKILL)
        holder.kill()
    if cleaner_too:
        assert link.exists()
        with scratch.scratch_folder():
            pass
    wait_until(lambda: not (link.is_symlink() or any(job.iterdir())))
    wait_until(lambda: not any("sleep" in line for line in processes_of(job).values()))


def test_a_ray_that_never_starts_is_an_error_with_a_remedy(job, monkeypatch):
    def time_out(*_, **__):
        raise Exception("The current node timed out during startup.")

    monkeypatch.setenv("RAY_AUTH_TOKEN", "test")
    monkeypatch.setattr("ray.init", time_out)
    with pytest.raises(Error, match=r"3 attempts: The current node .*--inline"), node.head(0):
        pass
    assert not list(job.iterdir())


@pytest.mark.parametrize("patched", ["utils.set_sigterm_handler", "services.start_ray_process"])
def test_a_patch_of_a_name_that_ray_no_longer_has_fails_loudly(patched, job, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "test")
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    monkeypatch.delattr(f"ray._private.{patched}")
    with pytest.raises(AttributeError, match=patched.partition(".")[2]), node.head(0):
        pass


def test_a_programs_own_handler_of_sigterm_decides():
    heard = []
    previous = signal.signal(signal.SIGTERM, handler := lambda *_: heard.append(1))
    try:
        with terminable(""):
            signal.raise_signal(signal.SIGTERM)
        assert heard == [1] and signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, previous)


class Stalling(nn.Linear):
    """At its third step, which starts its second epoch, it does what $STALL says."""

    def __init__(self, classes):
        super().__init__(16, classes)
        self.register_buffer("steps", torch.tensor(0))

    def forward(self, x):
        self.steps += self.training
        if self.steps == 3 and os.environ["STALL"] == "terminate":
            signal.raise_signal(signal.SIGTERM)
        while self.steps == 3 and os.environ["STALL"] == "hang":
            time.sleep(0.01)
        return super().forward(x.flatten(1)) / (1 + self.steps)


@pytest.fixture
def stalling(tmp_path):
    data = save(tmp_path / "d.npz", images(12, (1, 4, 4)))
    pinned = network(version=1)(Stalling)  # Or $STALL would be part of its id.
    return Sweep("s", quick=Grid(dataset=data, model=pinned, batch_size=6, epochs=2, members=4))


def test_sigterm_ends_an_inline_run_which_then_resumes(stalling, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("STALL", "terminate")
    with pytest.raises(SystemExit, match="143"):
        quickly(stalling, tmp_path / "stopped", checkpoint_every=1e-9)
    assert "Terminated. Run the same sweep again to resume." in capsys.readouterr().err
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert any((tmp_path / "stopped/checkpoints").iterdir())
    monkeypatch.setenv("STALL", "")
    for store in ("stopped", "whole"):
        quickly(stalling, tmp_path / store)
    assert_same_results(tmp_path / "stopped", tmp_path / "whole", exact=True)


def test_a_hung_network_is_shown_with_its_line(stalling, tmp_path, monkeypatch):
    shown = []

    def show(message, *_):
        if " in forward " in str(message):
            shown.append(str(message))
            os.environ["STALL"] = ""

    monkeypatch.setenv("STALL", "hang")
    monkeypatch.setattr(calling, "QUIET", 0.2)
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = show
        quickly(stalling, tmp_path / "s")
    assert shown[0].startswith("A member of Stalling") and f"({__file__}, line" in shown[0]


HANGING = """
import json, os, sys, time
from pathlib import Path
from unittest.mock import patch
from torch import nn
from pcbias import Data, Grid, Sweep
from pcbias._run.ray import cluster
from pcbias._conditions.user_code import calling

class Hanging(nn.Linear):
    def forward(self, x):
        if len(x) > 3:  # Past its tryout.
            note = Path.home() / "note"
            resources = sys.modules["ray"].cluster_resources()
            note.write_text(json.dumps(resources | {"folder": os.getcwd()}))
            note.rename(note.with_name(f"worker-{os.getpid()}"))
            time.sleep(600)
        return super().forward(x.flatten(1))

def start_afresh(node):
    # Ray's processes aren't forked from a warm one, since their environment is tested.
    with patch.object(sys, "executable", os.environ["PLAIN_PYTHON"]):
        start(node)

def time_out_once(node):
    Node.start_ray_processes = start_afresh
    raise Exception("The current node timed out during startup.")

cluster._load_ray(None)
from ray._private.node import Node
start, Node.start_ray_processes = Node.start_ray_processes, time_out_once
calling.QUIET = 0.5
grid = Grid(dataset=Data("digits", subsample=20), model=lambda: Hanging(64, 10), members=1)
Sweep("s", quick=grid).main()
"""


def test_a_job_under_ray_from_its_start_to_sigterm(job, tmp_path):
    (tmp_path / "mine.py").write_text(HANGING)
    (home := tmp_path / "home").mkdir()
    environment = os.environ | {"SLURM_CPUS_PER_TASK": "1", "SLURM_MEM_PER_NODE": "2000"}
    environment |= {"HOME": str(home), "PLAIN_PYTHON": sys.executable}
    with (log := tmp_path / "log").open("w") as errors:
        run = subprocess.Popen([PYTHON, "mine.py"], cwd=tmp_path, env=environment, stderr=errors)

    def workers(count):
        assert run.poll() is None, log.read_text()
        found = [int(note.name.removeprefix("worker-")) for note in home.glob("worker-*")]
        return len(found) == count and found

    (worker,) = wait_until(lambda: workers(1), seconds=300)  # It has the user's home.
    resources = json.loads((home / f"worker-{worker}").read_text())
    assert resources["CPU"] == 1 and resources["folder"] == str(tmp_path)
    assert resources["object_store_memory"] == pytest.approx(0.3 * 2000 * 2**20)
    assert {path.stat().st_mode & 0o777 for path in job.glob("pcbias-*")} == {0o700}
    assert len(list(job.glob("pcbias-*/ray/session_latest"))) == 1
    wait_until(lambda: f"in process {worker} on" in log.read_text())
    os.kill(worker, signal.SIGTERM)  # That is no fault of the network's, so it runs again.
    started = set(wait_until(lambda: workers(2), seconds=300))
    assert started & processes_of(job).keys()
    run.terminate()
    assert run.wait(120) == 143
    text = log.read_text()
    assert text.endswith("Terminated. Run the same command to resume.\n")
    assert all(line.startswith(("Warning", "Terminated")) for line in text.splitlines() if line)
    wait_until(lambda: not processes_of(job), seconds=10)
    assert not list(job.iterdir())
