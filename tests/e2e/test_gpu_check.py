"""`make gpu-check`, on the CPU and with neither Ray nor MLflow."""

import json
import os

from helpers import PYTHON, ROOT, python

# Python runs this at the start of every process.
BARE_HOST = """
import sys

for name in ("ray", "mlflow", *sys.modules):
    if name.partition(".")[0] in ("ray", "mlflow"):
        sys.modules[name] = None
"""


def test_every_step_runs_and_a_failure_stops_no_other(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(BARE_HOST)
    (tmp_path / "python").write_text(  # One step is made to fail.
        f'#!/bin/sh\ncase "$*" in *linear.json*) exit 3;; esac\n'
        f'PYTHONPATH="$PYTHONPATH:{tmp_path}" exec {PYTHON} "$@"\n'
    )
    (tmp_path / "python").chmod(0o755)
    start = f"import runpy, sys; sys.executable = {str(tmp_path / 'python')!r}; del sys.argv[0]; "
    start += "runpy.run_path(sys.argv[0], run_name='__main__')"
    script = ROOT / "infra/gpu_check.py", "--tiny-on-cpu", "--dataset", "digits"
    environment = {key: value for key, value in os.environ.items() if "PYTEST" not in key}
    result = python("-c", start, *script, cwd=tmp_path, env=environment)
    found = json.loads((tmp_path / "gpu-check.json").read_text())
    failed = {name: step["output"] for name, step in found.items() if step["outcome"] != "passed"}
    assert result.returncode == 1 and failed == {"linear": []}
    assert " passed" in found["tests"]["output"][-1]
    assert found["grid"]["figures"]["hours_for_the_whole_grid"] > 0
    assert found["cnn"]["figures"]["cases"] and len(found["layouts"]["figures"]) == 8
