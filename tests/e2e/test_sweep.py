"""Whole sweeps, through the real command line, Ray and MLflow."""

import ipaddress
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from helpers import ROOT, SMALL, call, pcbias, read, sets, snapshot
from mlflow_runs import runs


def test_a_sweep_goes_on_past_divergence_and_ends_with_its_results(swept):
    store, result = swept
    members = read(store, "members").merge(read(store, "conditions"))
    assert members.groupby(["lr", "state"]).size().to_dict() == {
        (0.02, "done"): 24,
        (1000, "diverged"): 24,
    }
    assert set(read(store, "report/loc.parquet").condition) == set(
        members.query("lr < 1").condition
    )
    assert "Diverged: members 0-11 of whiten=zca lr=1000 (train loss was" in result.stdout
    assert re.search(r"zca +0.02 +6 +0\.\d+ \[", result.stdout)
    assert result.stdout.endswith(f"Report: {store}/report/index.html\n") and not result.stderr
    assert "members 0-11" in (store / "report/index.html").read_text()


def test_the_same_command_does_nothing_and_a_larger_one_only_what_is_new(swept, tmp_path, capsys):
    store = shutil.copytree(swept[0], tmp_path / "moved")
    files, before = snapshot(store), runs(store)
    status, output, _ = call(capsys, "run", "loc", "--store", store, *SMALL)
    assert status == 0 and "48 stored, 0 to train" in output and "Ray" not in output
    assert snapshot(store) == files

    members = read(store, "members")
    command = [sys.executable, ROOT / "sweeps/loc.py", "--store", store, *SMALL, *sets(members=22)]
    result = subprocess.run([*command, "--inline"], capture_output=True, text=True)
    assert result.returncode == 0 and "Ran 40 members" in result.stdout
    grown = read(store, "members")
    assert len(grown) == 88 and list(grown.query("member < 12").seconds) == list(members.seconds)
    assert {n: r.info.run_id for n, r in runs(store).items()} == {
        n: r.info.run_id for n, r in before.items()
    }
    assert (
        runs(store)["whiten=zca lr=0.02 on digits (1,438 of 8×8)"].data.metrics["n_per_side"] == 11
    )


TINY = sets(depth=2, width=4, whiten="none", labels="real", amplify="none", lr=0.01, epochs=1)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_local_run_addresses_nothing_beyond_loopback(tmp_path):
    isolate = ["unshare", "--net", "--map-root-user"]
    if subprocess.run([*isolate, "ip", "link", "set", "lo", "up"], capture_output=True).returncode:
        pytest.skip("needs a network namespace and iproute2, so that a failure sends nothing")
    (home := tmp_path / "home").mkdir()
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}  # None of the tests' switches.
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", tmp_path / "trace"]
    trace += ["-e", "trace=connect,sendto,sendmsg,sendmmsg"]
    run = [sys.executable, "-m", "pcbias", "run", "loc", *TINY]
    command = [*isolate, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *trace, *run]
    result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and not result.stderr
    text = (tmp_path / "trace").read_text()
    found = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(.*?)"', text))
    assert found and "htons(53)" not in text
    assert all(ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback for a in found), found
    assert not (home / "ray_bootstrap_config.yaml").exists()


def test_a_wheel_runs_the_example_network_beside_a_researchers_own_folders(tmp_path):
    junk = shutil.ignore_patterns(".*", "build", "results", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=junk)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next((source / "dist").iterdir())) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"pcbias"}
        wheel.extractall(tmp_path / "site")
    for package in ("pcbias", "analysis", "sweeps"):
        inside = tmp_path / "site/pcbias" / package.removeprefix("pcbias")
        for path in [*(source / package).rglob("*.py"), *(source / package).rglob("*.html")]:
            assert (inside / path.relative_to(source / package)).exists()

    for name in ("analysis", "sweeps"):
        (tmp_path / "work" / name).mkdir(parents=True)
        (tmp_path / "work" / name / "__init__.py").write_text("raise SystemExit('not ours')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    result = pcbias("run", ROOT / "examples/own_network.py", cwd=tmp_path / "work", env=environment)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "work/results/report/index.html").exists()
    assert read(tmp_path / "work/results", "conditions").model.item().startswith("small_cnn@")
    assert read(tmp_path / "work/results", "curves").query("epoch == 5").accuracy.min() > 0.5
