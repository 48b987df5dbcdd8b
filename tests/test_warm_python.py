"""The tests' stand-in for `python` behaves as the interpreter does."""

import os
import signal
import subprocess
import sys
from fcntl import F_DUPFD, fcntl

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


def test_it_gets_the_files_that_are_passed_to_it(tmp_path):
    with open(tmp_path / "passed", "w") as file, open(fcntl(file, F_DUPFD, 300), "w") as high:
        program = f"import os; os.write({high.fileno()}, b'written')"
        subprocess.run([PYTHON, "-c", program], pass_fds=[high.fileno()], check=True)
    assert (tmp_path / "passed").read_text() == "written"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_it(ending):
    with subprocess.Popen([PYTHON, "-c", WAIT], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(ending)
        process.communicate(timeout=60)  # The pipe stays open while the program lives.
    assert process.returncode == -ending
