"""`make gpu-check`, on the CPU and with neither Ray nor MLflow."""

import json
import os
import subprocess
import sys

from helpers import ROOT


def test_every_step_runs_and_a_failure_stops_no_other(tmp_path):
    # These come before the real ones on the path, and one step is made to fail.
    (tmp_path / "python").write_text(
        f'#!/bin/sh\ncase "$*" in *linear.json*) exit 3;; esac\n'
        f'PYTHONPATH="$PYTHONPATH:{tmp_path}" exec {sys.executable} "$@"\n'
    )
    (tmp_path / "python").chmod(0o755)
    for name in ("ray", "mlflow"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('not on a GPU host')")
    start = f"import runpy, sys; sys.executable = {str(tmp_path / 'python')!r}; del sys.argv[0]; "
    start += "runpy.run_path(sys.argv[0], run_name='__main__')"
    command = [sys.executable, "-c", start, ROOT / "infra/gpu_check.py", "--tiny-on-cpu"]
    environment = {key: value for key, value in os.environ.items() if "PYTEST" not in key}
    result = subprocess.run([*command, "--dataset", "digits"], cwd=tmp_path, env=environment)
    found = json.loads((tmp_path / "gpu-check.json").read_text())
    failed = {name: step["output"] for name, step in found.items() if step["outcome"] != "passed"}
    assert result.returncode == 1 and failed == {"linear": []}
    assert " passed" in found["tests"]["output"][-1]
    assert found["grid"]["figures"]["hours_for_the_whole_grid"] > 0
    assert found["cnn"]["figures"]["cases"] and len(found["layouts"]["figures"]) == 8
