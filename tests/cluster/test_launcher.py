"""The real `ray up` and `ray submit`, on a head and a worker that are separate hosts."""

import re
import shlex

import pytest
import yaml

from helpers import ROOT, assert_same_results, pcbias, read, sets
from hosts import needs_root, network
from mlflow_runs import runs

pytestmark = needs_root


def launcher(folder, config):
    """A function that makes a `ray` command for a cluster's file, on the hosts of that folder."""
    config["auth"] = {"ssh_user": "root", "ssh_private_key": str(folder / "key")}
    for key in ("head_start_ray_commands", "worker_start_ray_commands"):
        config[key][-1] += " --num-cpus=1 --object-store-memory=500000000"
    (folder / "cluster.yaml").write_text(yaml.safe_dump(config))

    def ray(command, arguments=""):
        return f"cd {shlex.quote(str(ROOT))}; ray {command} {folder}/cluster.yaml {arguments}"

    return ray


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The hosts of infra/lab.yaml, and its `launcher`."""
    folder = tmp_path_factory.mktemp("lab")
    with network(folder, "head", "worker") as (laptop, head, worker):
        config = yaml.safe_load((ROOT / "infra/lab.yaml").read_text())
        config["provider"] |= {"head_ip": head.address, "worker_ips": [worker.address]}
        ray = launcher(folder, config)
        laptop.run(ray("up", "--yes --no-config-cache"))
        yield laptop, head, worker, ray
        laptop.run(ray("down", "--yes"))


def test_on_aws_the_results_outlive_the_head(tmp_path):
    """infra/cluster.yaml, with a host in place of EC2, and moto on the laptop in place of S3."""
    with network(tmp_path, "head") as (laptop, head):
        aws = f"export AWS_ENDPOINT_URL=http://{laptop.address}:9000 AWS_EC2_METADATA_DISABLED=true"
        aws += " AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test"
        head.run(f"echo {aws} >> .bashrc")
        laptop.run(f"python -m moto.server -H {laptop.address} -p 9000 > moto.log 2>&1 &")
        laptop.run("until grep -q Running moto.log; do sleep 0.2; done")
        config = yaml.safe_load((ROOT / "infra/cluster.yaml").read_text())
        config["provider"] |= {"type": "local", "head_ip": head.address, "worker_ips": []}
        del config["available_node_types"], config["head_node_type"], config["max_workers"]
        for key in (key for key in config if key.endswith("_commands")):
            kept = [c for c in config[key] if not re.search("cloud-init|apt-get|pin_images", c)]
            config[key] = [command.replace("ulimit -n 65536;", "") for command in kept]
        ray, store = launcher(tmp_path, config), "s3://pcbias-123456789012-us-west-2/pcbias"
        assert f"Results go to {store}" in laptop.run(ray("up", "--yes --no-config-cache"))
        small = sets(depth=2, width=4, labels="real", amplify="none", lr=0.1, members=4, epochs=2)
        output = laptop.run(ray("submit", f"sweeps/loc.py -- --preset quick {' '.join(small)}"))
        assert f"pcbias collect {store} results" in output and not (head.home / "results").exists()
        assert re.search(r"loc +2 +8 ", laptop.run(ray("exec", "'pcbias status'")))
        laptop.run(ray("down", "--yes"))
        head.stop()
        assert "Collected 8 new members" in laptop.run(f"{aws}; pcbias collect {store} results")
    assert list(read(laptop.home / "results", "members").state) == ["done"] * 8


def test_submit_trains_on_both_hosts_and_the_store_is_collected(cluster, tmp_path):
    laptop, head, worker, ray = cluster
    # The bare command selects the paper preset.
    assert "216 conditions on cats-and-dogs" in laptop.run(
        ray("submit", "sweeps/loc.py -- --dry-run")
    )
    output = laptop.run(ray("submit", "sweeps/loc.py -- --preset quick"))
    assert "what changes the order of learning" in output
    laptop.run(ray("rsync-down", f"'~/results/' {tmp_path}/fetched/"))
    assert pcbias("collect", tmp_path / "fetched", tmp_path / "store").returncode == 0
    assert pcbias("report", tmp_path / "store").returncode == 0
    members = read(tmp_path / "store", "members")
    assert len(members) == 560 and set(members.state) == {"done"}
    assert set(members.host) == {"head", "worker"} and members.code.nunique() == 1
    assert len(read(tmp_path / "store", "report/loc.parquet")) == 56
    for host in (head, worker):
        assert host.run("ls /tmp/ray; stat -c %a /tmp/pcbias-user-0") == "700\n"


def test_ray_job_submit(cluster):
    _, head, _, _ = cluster
    submit = "ray job submit --address http://127.0.0.1:8265"
    lost = f"mkdir mine; touch mine/a; {submit} --working-dir mine -- pcbias run loc --preset quick"
    assert "which Ray deletes" in head.run(lost, status=1)
    sweep = "pcbias run loc --preset quick --store ~/job --set epochs=1 --set members=1"
    sweep += " --set depth=1 --set labels=real --set amplify=none --set lr=0.1"
    assert "succeeded" in head.run(f"{submit} -- {sweep}")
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
