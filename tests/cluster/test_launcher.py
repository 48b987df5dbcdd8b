"""The real `ray up` and `ray submit`, on a head and a worker that are separate hosts."""

import shlex

import pytest
import yaml

from helpers import ROOT, assert_same_results, pcbias, read
from hosts import needs_root, network
from mlflow_runs import runs

pytestmark = needs_root


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The hosts, and a function that makes a `ray` command for the cluster's file."""
    folder = tmp_path_factory.mktemp("lab")
    with network(folder, "head", "worker") as (laptop, head, worker):
        config = yaml.safe_load((ROOT / "infra/lab.yaml").read_text())
        config["provider"] |= {"head_ip": head.address, "worker_ips": [worker.address]}
        config["auth"] = {"ssh_user": "root", "ssh_private_key": str(folder / "key")}
        for key in ("head_start_ray_commands", "worker_start_ray_commands"):
            config[key][-1] += " --num-cpus=1 --object-store-memory=500000000"
        (folder / "lab.yaml").write_text(yaml.safe_dump(config))

        def ray(command, arguments=""):
            return f"cd {shlex.quote(str(ROOT))}; ray {command} {folder}/lab.yaml {arguments}"

        laptop.run(ray("up", "--yes --no-config-cache"))
        yield laptop, head, worker, ray
        laptop.run(ray("down", "--yes"))


def test_submit_trains_on_both_hosts_and_the_store_is_collected(cluster, tmp_path):
    laptop, _, _, ray = cluster
    # The bare command selects the paper preset.
    assert "216 conditions on cats-and-dogs" in laptop.run(
        ray("submit", "sweeps/loc.py -- --dry-run")
    )
    output = laptop.run(ray("submit", "sweeps/loc.py -- --preset quick"))
    assert "Whitening lowers LOC" in output
    laptop.run(ray("rsync-down", f"'~/results/' {tmp_path}/fetched/"))
    assert pcbias("collect", tmp_path / "fetched", tmp_path / "store").returncode == 0
    assert pcbias("report", tmp_path / "store").returncode == 0
    members = read(tmp_path / "store", "members")
    assert len(members) == 560 and set(members.state) == {"done"}
    assert set(members.host) == {"head", "worker"} and members.code.nunique() == 1
    assert len(read(tmp_path / "store", "report/loc.parquet")) == 56


def test_ray_job_submit(cluster):
    _, head, _, _ = cluster
    sweep = "pcbias run loc --preset quick --store ~/job --set epochs=1 --set members=1"
    sweep += " --set depth=1 --set labels=real --set amplify=none --set lr=0.1"
    assert "succeeded" in head.run(f"ray job submit --address http://127.0.0.1:8265 -- {sweep}")
    assert list(read(head.home / "job", "members").state) == ["done"] * 2


def test_a_node_that_is_cut_off_loses_nothing(cluster, slow, undisturbed, gate):
    laptop, head, _, ray = cluster
    store = head.home / "cut"
    sweep = laptop.start(ray("submit", f"{slow[0]} -- --store cut {' '.join(slow[1:])}"))
    gate.wait(store)
    laptop.run("ip link set worker down")
    gate.open()
    output = sweep.communicate(timeout=400)[0]
    laptop.run("ip link set worker up")
    assert sweep.returncode == 0 and "A block will run again" in output, output
    assert_same_results(store, undisturbed, exact=True)
    assert len(runs(store)) == 3
