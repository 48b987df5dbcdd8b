"""Where work is placed, on clusters that may declare cards they don't have.

A trial that gets a card finds no CUDA behind it, and the error says what it was given.
"""

import json
from collections import Counter

import numpy as np
import pytest
import torch

from helpers import assert_same_results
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
    assert "laptop has 1 of GPU 0" in host.run(SWEEP, status=1)
    assert "laptop has 0.5 of GPU 0" in host.run(f"{SWEEP} --set seed=1,2,3", status=1)
    assert "laptop has 1 of GPU 0" in host.run(
        f"{SWEEP} --set seed=1,2 --set model=vgg19", status=1
    )


# Each trial notes its card and its times, and waits until the cluster is full. It trains nothing.
SPREAD = """
import pathlib, sys, time
import pcbias
from pcbias._run.block import Message
from pcbias._run.ray import cluster

cluster._load_ray("auto")
import ray
from pcbias._run.ray import executor

BLOCKS, FOLDER = int(sys.argv[1]), pathlib.Path("trials").absolute()

class Noting(executor.Trial):
    def _next_message(self):
        (note := FOLDER / str(self.config["job"])).touch()
        started = time.time()
        while len(list(FOLDER.iterdir())) < min(BLOCKS, 16):
            time.sleep(0.1)
        time.sleep(0.5)
        note.write_text(f"{ray.get_gpu_ids()[0]} {started} {time.time()}")
        return Message(1.0, ruled_out=True)

executor.Trial = Noting
FOLDER.mkdir()
grid = pcbias.Grid(width=4, members=1, seed=list(range(BLOCKS)))
pcbias.Sweep("s", quick=grid).run(report=False, subsample=50)
"""


@pytest.mark.parametrize("blocks", [4, 100])
def test_no_card_is_idle_while_another_is_shared(host, blocks):
    host.run(f"{HEAD} --num-cpus=32 --num-gpus=4 > log 2>&1")
    (host.home / "spread.py").write_text(SPREAD)
    assert f"{blocks} members are not stored" in host.run(f"python spread.py {blocks}", status=1)
    trials = [list(map(float, path.read_text().split())) for path in host.home.glob("trials/*")]
    starts = sorted(start for _, start, _ in trials)
    assert len(trials) == blocks

    def load(moment):
        return Counter(card for card, start, end in trials if start <= moment < end)

    assert load(starts[min(blocks, 16) - 1]) == dict.fromkeys(range(4), min(blocks // 4, 4))
    assert all(max(load(start).values()) <= 4 for start in starts)
    assert min(Counter(card for card, *_ in trials).values()) >= 0.8 * blocks / 4


# Prints the most that the cluster's object store has held, by Ray's own count.
SHARED = """
import re, sys, threading, time
import pcbias
from pcbias._run.ray import cluster

cluster._load_ray("auto")
import ray
from ray._private import internal_api

ray.init("auto")
state, peak = internal_api.get_state_from_address(), 0

def watch():
    global peak
    while time.sleep(0.05) is None:
        used = internal_api.get_memory_info_reply(state).store_stats.object_store_bytes_used
        peak = max(peak, used)

threading.Thread(target=watch, daemon=True).start()
powers = [0.5 - i / 100 for i in range(int(sys.argv[1]))]
grid = pcbias.Grid(width=4, epochs=2, members=4, whiten="zca", whiten_power=powers)
pcbias.Sweep("s", quick=grid).run(store=sys.argv[1], dataset="rows.npz", report=False)
print(peak)
"""


def test_forty_variants_of_the_inputs_take_at_most_twice_the_shared_memory_of_four(host):
    rows = np.random.default_rng(0).normal(size=(5000, 300))
    np.savez(host.home / "rows.npz", x_train=rows, y_train=np.arange(5000) % 2)
    prompt = "RAY_free_objects_period_milliseconds=100"  # As on every Ray that pcbias starts.
    host.run(f"{prompt} {HEAD.replace('200000000', '1000000000')} --num-cpus=2 > log 2>&1")
    (host.home / "shared.py").write_text(SHARED)
    few, many = (float(host.run(f"python shared.py {n}").split()[-1]) for n in (4, 40))
    print(f"Shared memory: {few / 1e6:.0f} MB for 4 variants, and {many / 1e6:.0f} MB for 40")
    assert rows.nbytes < few and many <= 2 * few


# Prints how many of the 90 photos the head embedded in the run under Ray.
ENCODE = """
import os, pathlib
import numpy as np, pcbias, transformers
from PIL import Image

sizes = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained("model")
square = {"height": 28, "width": 28}
transformers.BitImageProcessor(size=square, crop_size=square).save_pretrained("model")
for i, pixels in enumerate(np.random.default_rng(0).integers(256, size=(90, 20, 30, 3))):
    (folder := pathlib.Path("photos", "ab"[i % 2])).mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype("uint8")).save(folder / f"{i}.png")

data = pcbias.Data("photos", encoder="model")
sweep = pcbias.Sweep("s", quick=pcbias.Grid(dataset=data, width=4, epochs=2, members=4))
sweep.run(store="inline", inline=True, report=False)
from pcbias._data.encoders import model

embed, seen = model.Encoder.__call__, set()

def noting(self, batch):
    seen.update(example.tobytes() for example in batch)
    return embed(self, batch)

model.Encoder.__call__ = noting
os.environ["PCBIAS_CACHE"] = "another cache"
sweep.run(store="ray", report=False)
print(len(seen))
"""


def test_an_encoder_runs_on_the_workers_and_gives_the_heads_embeddings(host):
    host.run(f"{HEAD} --num-cpus=2 > log 2>&1")
    (host.home / "encode.py").write_text(ENCODE)
    assert int(host.run("python encode.py").split()[-1]) < 20  # It checks the model on a few.
    assert_same_results(host.home / "ray", host.home / "inline")


def test_a_cluster_that_starts_with_no_gpu_grows_one(host):
    (host.home / "ray_bootstrap_config.yaml").write_text(json.dumps(launcher_file(1)))
    fake = "RAY_FAKE_CLUSTER=1 RAY_enable_autoscaler_v2=0 AUTOSCALER_UPDATE_INTERVAL_S=1"
    host.run(
        f"{fake} {HEAD} --num-cpus=0 --autoscaling-config ~/ray_bootstrap_config.yaml > log 2>&1"
    )
    assert "has 1 of GPU 0" in host.run(SWEEP, status=1)


def test_workers_that_never_come_are_an_error_and_not_a_hang(host):
    host.run(f"{HEAD} --num-cpus=0 > log 2>&1")
    assert "can't grow one" in host.run(SWEEP, status=1)
    (host.home / "ray_bootstrap_config.yaml").write_text(json.dumps(launcher_file(1)))
    assert "No worker has taken a trial" in host.run(f"{SWEEP} --patience 5", status=1)
