"""GPU placement, on clusters that declare cards they don't have.

A trial that gets a card finds no CUDA behind it, and the error says what it was given.
"""

import json

import pytest
import torch

from hosts import needs_root, network

pytestmark = [needs_root, pytest.mark.skipif(torch.cuda.is_available(), reason="has a real GPU")]

SWEEP = "pcbias run loc --set depth=2 --set width=4 --set whiten=none --set labels=real"
SWEEP += " --set amplify=none --set lr=0.1 --set members=1"
HEAD = "ray start --head --include-dashboard=false --object-store-memory=200000000"


def launcher_file(gpu_workers):
    """For Ray's own test provider, whose autoscaler starts each worker as a local process."""
    node = {"node_config": {}, "min_workers": 0}
    return {
        "cluster_name": "fake",
        "max_workers": 2,
        "provider": {
            "type": "fake_multinode",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": node | {"resources": {"CPU": 0}, "max_workers": 0},
            "gpu": node | {"resources": {"CPU": 2, "GPU": 1}, "max_workers": gpu_workers},
        },
        "upscaling_speed": 1.0,
        "idle_timeout_minutes": 5,
        "auth": {},
        "docker": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        "file_mounts_sync_continuously": False,
        **{f"{kind}_commands": [] for kind in ("initialization", "setup")},
        **{f"{n}_{k}_commands": [] for n in ("head", "worker") for k in ("setup", "start_ray")},
    }


@pytest.fixture
def host(tmp_path):
    with network(tmp_path) as (laptop,):
        laptop.run("echo '{}' > ray_bootstrap_config.yaml; ray get-auth-token --generate")
        yield laptop


def test_trials_take_the_gpus_that_a_cluster_has(host):
    host.run(f"{HEAD} --num-cpus=2 --num-gpus=1 > log 2>&1")
    assert "laptop has 0.25 of GPU 0" in host.run(SWEEP, status=1)
    assert "laptop has 1 of GPU 0" in host.run(f"{SWEEP} --set model=vgg19", status=1)


def test_a_cluster_that_starts_with_no_gpu_grows_one(host):
    (host.home / "ray_bootstrap_config.yaml").write_text(json.dumps(launcher_file(1)))
    fake = "RAY_FAKE_CLUSTER=1 RAY_enable_autoscaler_v2=0 AUTOSCALER_UPDATE_INTERVAL_S=1"
    host.run(
        f"{fake} {HEAD} --num-cpus=0 --autoscaling-config ~/ray_bootstrap_config.yaml > log 2>&1"
    )
    assert "has 0.25 of GPU 0" in host.run(SWEEP, status=1)


def test_workers_that_never_come_are_an_error_and_not_a_hang(host):
    host.run(f"{HEAD} --num-cpus=0 > log 2>&1")
    assert "can't grow one" in host.run(SWEEP, status=1)
    (host.home / "ray_bootstrap_config.yaml").write_text(json.dumps(launcher_file(1)))
    assert "No worker has taken a trial" in host.run(f"{SWEEP} --patience 5", status=1)
