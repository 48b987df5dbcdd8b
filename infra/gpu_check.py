"""Everything that is worth ten minutes of a GPU: `make gpu-check`. It needs no Ray or MLflow.

It runs the GPU tests, a slice of the LOC grid and the benchmark, each in a process of its own
with a time limit. A failure stops nothing else, and the results go to one JSON file.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--dataset", default="cats-and-dogs", help="for the slice of the grid")
    parser.add_argument("--tiny-on-cpu", action="store_true", help="try the check itself")
    options = parser.parse_args()
    results: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"PYTHONPATH": str(_as_installed(Path(scratch)))}
        environment["PCBIAS_TEST_DEVICE"] = "cpu" if options.tiny_on_cpu else "cuda"
        for name, (seconds, arguments) in _steps(options, Path(scratch)).items():
            print(f"{name}...", end=" ", flush=True)
            results[name] = found = _run(arguments, seconds, environment)
            if (figures := Path(scratch, f"{name}.json")).exists() and figures.stat().st_size:
                found["figures"] = json.loads(figures.read_text())
            print(f"{found['outcome']}, in {found['seconds']} s")
            options.out.write_text(json.dumps(results, indent=2) + "\n")
    if hours := results["grid"].get("figures", {}).get("hours_for_the_whole_grid"):
        print(f"The whole grid would take about {hours:.3g} hours, one block at a time.")
    print(f"Wrote {options.out}")
    return any(found["outcome"] != "passed" for found in results.values())


def _steps(options: argparse.Namespace, scratch: Path) -> dict[str, tuple[int, list[str]]]:
    """Each one's limit in seconds, and Python's arguments. The limits add up to ten minutes."""
    tiny = options.tiny_on_cpu

    def bench(name: str, case: str) -> list[str]:
        size = ["--case", "2 layers of 128, 2", "--examples", "100"] if tiny else ["--case", case]
        return ["-m", "pcbias", "bench", *size, "--repeats", "1", "--out", f"{scratch}/{name}.json"]

    def measure(name: str) -> list[str]:
        size = "tiny" if tiny else "full"
        return [str(ROOT / "infra/gpu_measure.py"), name, size, options.dataset, str(scratch)]

    tests = ["-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider", "--tb=short"]
    return {
        "tests": (
            150,
            [*tests, "-c", str(ROOT / "pyproject.toml"), str(ROOT / "tests/training/test_gpu.py")],
        ),
        "grid": (150, measure("grid")),
        "linear": (90, bench("linear", "GPU: 100 linear")),
        "cnn": (170, bench("cnn", "st-VGGs")),
        "layouts": (40, measure("layouts")),
    }


def _as_installed(folder: Path) -> Path:
    """Links in the shape of the installed package, so that a bare clone is enough."""
    (package := folder / "site/pcbias").mkdir(parents=True)
    for path in (*(ROOT / "pcbias").iterdir(), ROOT / "analysis", ROOT / "sweeps"):
        (package / path.name).symlink_to(path)
    return package.parent


def _run(arguments: list[str], seconds: int, environment: dict[str, str]) -> dict[str, Any]:
    started = time.monotonic()
    # -P keeps the clone's own `pcbias`, which lacks those two folders, off the path.
    command = [sys.executable, "-P", "-u", *arguments]
    try:
        ended = subprocess.run(
            command,
            env=environment,
            timeout=seconds,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        outcome, output = "failed" if ended.returncode else "passed", ended.stdout
    except subprocess.TimeoutExpired as late:
        outcome, output = "out of time", late.stdout or b""
    lines = output.decode(errors="replace").splitlines()[-150:]
    return {"outcome": outcome, "seconds": round(time.monotonic() - started), "output": lines}


if __name__ == "__main__":
    sys.exit(main())
