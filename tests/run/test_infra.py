"""The cluster files, and how work is placed on what they describe."""

import copy
import dataclasses
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import boto3
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from helpers import PYTHON, ROOT
from pcbias import Error, Grid, Sweep
from pcbias._run.ray.capacity import Capacity, capacity_of
from pcbias._store.inventory import Inventory
from pcbias._sweep.sweep import plan_of

AWS = yaml.safe_load((ROOT / "infra/cluster.yaml").read_text())
LAB = yaml.safe_load((ROOT / "infra/lab.yaml").read_text())


@pytest.mark.parametrize("config", [AWS, LAB], ids=["aws", "lab"])
def test_a_cluster_file_is_valid_and_inherits_no_commands(config):
    prepared = prepare_config(copy.deepcopy(config))
    validate_config(prepared)
    text = str(prepared)
    assert "ray-wheels" not in text and "0.0.0.0" not in text and "security_group" not in text
    assert "PCBIAS_PRESET=paper" in text
    assert all((ROOT / path).exists() for path in config["file_mounts"].values())


def test_an_empty_aws_cluster_counts_the_gpus_it_can_grow():
    assert AWS["available_node_types"]["gpu"]["min_workers"] == 0
    assert capacity_of([{"memory": 1e9}], AWS) == Capacity(64, gpus=8, cpus_a_card=8)
    assert capacity_of([], AWS | {"max_workers": 2}).slots(gpu_share=0.25) == 8
    assert capacity_of([{"CPU": 2}, {"CPU": 3}], {}).slots(gpu_share=0) == 5


@pytest.mark.parametrize(
    ("nodes", "config", "message"),
    [
        ([{}], AWS | {"max_workers": 0}, "can't grow"),
        ([{"CPU": 4}, {"GPU": 1}], {}, "offer no CPU"),
    ],
)
def test_a_request_that_can_never_be_met_is_an_error(nodes, config, message):
    with pytest.raises(Error, match=message):
        capacity_of(nodes, config)


def test_the_longest_go_first_and_small_ones_share_a_card():
    grid = Grid(model=["linear", "vgg19", "stvgg"], width=16, members=10)
    plan = plan_of(Sweep("s", quick=grid), "quick", {})
    blocks = plan.blocks(Inventory(), on_gpu=True)
    found = [(block.ensemble.condition.model, len(block.members), block.gpus) for block in blocks]
    assert found == [("vgg19", 1, 1)] * 10 + [("stvgg", 10, 0.25), ("linear", 10, 0.25)]
    assert {block.gpus for block in plan.blocks(Inventory())} == {0}
    assert [b.members for b in blocks[-1].with_more_room()] == [(0, 1, 2, 3, 4), (5, 6, 7, 8, 9)]
    alone = dataclasses.replace(blocks[10], members=(0,))
    assert [b.gpus for b in alone.with_more_room()] == [1] and not blocks[0].with_more_room()


def test_the_head_pins_the_workers_image(aws, tmp_path):
    known = boto3.client("ec2", region_name="us-west-2").describe_images(Owners=["amazon"])[
        "Images"
    ]
    text = (ROOT / "infra/cluster.yaml").read_text()
    path, script = tmp_path / "cluster.yaml", [PYTHON, ROOT / "infra/pin_images.py"]
    path.write_text(re.sub(r"name:Deep.*\?", "name:no such image", text))
    assert b"no image named" in subprocess.run([*script, path], capture_output=True).stderr
    path.write_text(re.sub(r"name:Deep.*\?", f"name:{known[0]['Name'][:-2]}??", text))
    subprocess.run([*script, path], check=True)
    kinds = yaml.safe_load(path.read_text())["available_node_types"]
    assert kinds["gpu"]["node_config"]["ImageId"] in {image["ImageId"] for image in known}
    assert kinds["head"]["node_config"]["ImageId"].startswith("resolve:ssm:")


def test_every_head_gets_the_same_store_in_a_private_bucket(aws, tmp_path):
    (tmp_path / "pcbias-src").symlink_to(ROOT)
    (tmp_path / ".bashrc").write_text("export PCBIAS_STORE=earlier\n")
    (config := tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(AWS))
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"HOME": str(tmp_path), "PATH": path}
    subprocess.run(["bash", "-c", AWS["head_setup_commands"][0]], env=environment, check=True)
    s3, bucket = boto3.client("s3"), "pcbias-123456789012-us-west-2"  # moto's account.
    assert (tmp_path / ".bashrc").read_text() == f"export PCBIAS_STORE=s3://{bucket}/pcbias\n"
    assert s3.get_bucket_location(Bucket=bucket)["LocationConstraint"] == "us-west-2"
    blocks = s3.get_public_access_block(Bucket=bucket)["PublicAccessBlockConfiguration"]
    assert list(blocks.values()) == [True] * 4

    s3.put_object(Bucket=bucket, Key="pcbias/result", Body=b"kept")
    make_store = runpy.run_path(ROOT / "infra/make_bucket.py")["make_store"]
    assert make_store(config) == f"s3://{bucket}/pcbias"
    assert s3.get_object(Bucket=bucket, Key="pcbias/result")["Body"].read() == b"kept"
    config.write_text(yaml.safe_dump(AWS | {"provider": {"region": "us-east-1"}}))
    assert make_store(config) == "s3://pcbias-123456789012-us-east-1/pcbias"


def test_a_labs_ray_starts_only_in_a_folder_that_is_the_users_alone(tmp_path):
    _, command, _ = LAB["head_start_ray_commands"]
    assert command in LAB["worker_start_ray_commands"]

    def check(folder):
        environment = os.environ | {"RAY_TMPDIR": str(folder)}
        return subprocess.run(["bash", "-c", command], env=environment, capture_output=True)

    (tmp_path / "open").mkdir(0o755)
    for folder in (tmp_path / "new", tmp_path / "open"):
        assert check(folder).returncode == 0 and folder.stat().st_mode & 0o777 == 0o700
    (tmp_path / "link").symlink_to(tmp_path / "new")
    refused = [tmp_path / "link"]
    if os.geteuid() == 0:
        os.chown(tmp_path / "open", 12345, 12345)
        refused.append(tmp_path / "open")
    for result in map(check, refused):
        assert result.returncode == 1 and b"isn't yours" in result.stderr


def test_the_instance_types_are_as_the_cluster_file_says(aws):
    """moto carries a copy of EC2's own catalogue."""
    config = yaml.safe_load((ROOT / "infra/cluster.yaml").read_text())
    ec2 = boto3.client("ec2", region_name=config["provider"]["region"])
    for name, kind in config["available_node_types"].items():
        wanted = [kind["node_config"]["InstanceType"]]
        (found,) = ec2.describe_instance_types(InstanceTypes=wanted)["InstanceTypes"]
        offers = ec2.describe_instance_type_offerings(
            LocationType="availability-zone", Filters=[{"Name": "instance-type", "Values": wanted}]
        )["InstanceTypeOfferings"]
        assert {o["Location"] for o in offers} >= set(
            config["provider"]["availability_zone"].split(",")
        )
        if name == "gpu":
            cards = found["GpuInfo"]["Gpus"][0]["Count"]
            assert kind["resources"] == {"CPU": found["VCpuInfo"]["DefaultVCpus"], "GPU": cards}
            assert "spot" in found["SupportedUsageClasses"]
