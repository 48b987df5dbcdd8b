"""Joins the Ray cluster that this machine belongs to, or starts a private local one."""

import contextlib
import importlib.util
import logging
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from pcbias._base.environment import quieten
from pcbias._base.errors import Error, InputError, first_line

_PACKAGE = Path(__file__).parents[2]


def cluster_address() -> str | None:
    """Where the cluster is that a run should join, if there is one.

    That is the one that this process is connected to, else the one that $RAY_ADDRESS names, else
    a live one that this user's `ray start` joined on this machine.
    """
    if _is_connected():
        if sys.modules["ray"].util.client.ray.is_connected():
            _not_a_client("ray://")
        return sys.modules["ray"].get_runtime_context().gcs_address
    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else _not_a_client(address)
    temporary = os.environ.get("TMPDIR", "/tmp") if sys.platform == "linux" else "/tmp"
    note = Path(os.environ.get("RAY_TMPDIR", temporary), "ray", "ray_current_cluster")
    try:
        # Ray lets everyone write in that folder, so the file may be another user's, or a link.
        with open(os.open(note, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
            if os.fstat(file.fileno()).st_uid != os.getuid():
                return None
            address = file.read().strip()
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError):  # No file, or one that outlived its cluster.
        return None
    return address


def _not_a_client(address: str) -> str:
    if address.startswith("ray://"):
        raise InputError(
            "Ray Client (ray://) would run the scheduler on the cluster, where results can't reach "
            "this store. Run the sweep on the head, with `ray submit` or `ray job submit`."
        )
    return address


def refuse_temporary_store(location: str) -> None:
    """Refuse a store in the copy of `--working-dir` that Ray makes for a job, and later deletes."""
    folder = os.path.abspath(os.path.expanduser(location))
    if "://" not in location and "/runtime_resources/working_dir_files/" in folder:
        raise InputError(
            f"The store would be {folder}, in a Ray job's copy of its working folder, which Ray "
            "deletes. Give --store an absolute path, or s3://BUCKET/FOLDER."
        )


def _load_ray(address: str | None) -> None:
    """Import Ray, which takes seconds. It reads its environment variables on import."""
    quieten()
    if address is None:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Binds everything to loopback.
    importlib.import_module("ray.tune")


@contextlib.contextmanager
def connected(address: str | None, warn: Callable[[str], object]) -> Iterator[None]:
    """Connect to the cluster at that address. With none, start a private one."""
    _load_ray(address)
    if _is_connected():  # The caller made that connection, so it stays open.
        yield
        return
    import ray

    from pcbias._run.ray import node

    with contextlib.ExitStack() as stack:
        if address is None:
            stack.enter_context(node.head(_local_gpus(warn)))
        else:
            stack.callback(ray.shutdown)
            with node.signals_left_alone(), _whole_package() as package:
                _join(address, package)
        yield


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextlib.contextmanager
def _whole_package() -> Iterator[str]:
    """A copy in the installed shape. In a checkout, the analysis lies beside the package."""
    found = importlib.util.find_spec("pcbias.analysis")
    assert found and found.origin
    with tempfile.TemporaryDirectory() as folder:
        copy, skipped = Path(folder, "pcbias"), shutil.ignore_patterns("__pycache__")
        shutil.copytree(_PACKAGE, copy, ignore=skipped)
        analysis = Path(found.origin).parent
        shutil.copytree(analysis, copy / "analysis", ignore=skipped, dirs_exist_ok=True)
        yield str(copy)


def _join(address: str, package: str) -> None:
    import ray

    try:
        ray.init(
            address,
            runtime_env={"py_modules": [package]},  # Every worker runs the head's code.
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        cause, remedy = first_line(error), "Start it"
        if cause.startswith("Version mismatch"):  # Its later lines give both sides' versions.
            cause, remedy = " ".join(str(error).split()), "Use the cluster's Ray and Python"
        raise Error(
            f"Couldn't join the Ray cluster at {address}: {cause}. "
            f"{remedy}, or set RAY_ADDRESS=local to run on this machine."
        ) from error


def may_have_gpu() -> bool:
    return bool(shutil.which("nvidia-smi")) and os.environ.get("CUDA_VISIBLE_DEVICES") != ""


def _local_gpus(warn: Callable[[str], object]) -> int:
    """How many GPUs this build of torch can use. A machine with none doesn't import torch."""
    if not may_have_gpu():
        return 0
    import torch

    from pcbias._training.device import gpu_obstacle

    if why := gpu_obstacle():
        warn(f"This machine has a GPU, but {why}. So the CPU will train.")
        return 0
    return torch.cuda.device_count()
