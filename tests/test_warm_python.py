"""The tests' stand-in for `python` behaves as the interpreter does."""

import os
import signal
import subprocess
import sys

import pytest

from helpers import PYTHON

SHOW = """
import os, sys
print(__name__, sys.argv, sys.path[:2], os.getcwd(), os.environ["WORD"], input())
print("é", file=sys.stderr)
sys.exit(3)
"""
WAIT = "import time; print(flush=True); time.sleep(100)"


@pytest.mark.parametrize(
    "arguments", [["-c", SHOW], ["-m", "show"], ["show.py"], ["-P", "-u", "show.py"]]
)
def test_a_program_sees_and_gives_the_same(arguments, tmp_path):
    (tmp_path / "show.py").write_text(SHOW)
    environment = os.environ | {"WORD": "given", "PYTHONPATH": "/elsewhere"}
    options = {"cwd": tmp_path, "env": environment, "input": b"typed", "capture_output": True}
    real, warm = (
        subprocess.run([python, *arguments, "a b"], **options)
        for python in (sys.executable, PYTHON)
    )
    assert real.returncode == warm.returncode == 3
    assert (real.stdout, real.stderr) == (warm.stdout, warm.stderr)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_it(ending):
    with subprocess.Popen([PYTHON, "-c", WAIT], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(ending)
        process.communicate(timeout=60)  # The pipe stays open while the program lives.
    assert process.returncode == -ending
