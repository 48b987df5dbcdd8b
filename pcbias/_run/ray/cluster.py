"""Joins the Ray cluster that this machine belongs to, or starts a private local one."""

import contextlib
import functools
import importlib
import logging
import os
import secrets
import shutil
import site
import socket
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest.mock import patch

from pcbias._base import cpus
from pcbias._base.errors import Error, InputError, first_line
from pcbias._base.quiet import quieten
from pcbias._base.scratch import scratch_folder

_PACKAGE = Path(__file__).parents[2]


def cluster_address() -> str | None:
    """Where the cluster is that a run should join, if there is one.

    That is the one that this process is connected to, else the one that $RAY_ADDRESS names, else
    the live one that `ray start` joined here.
    """
    if _is_connected():
        if sys.modules["ray"].util.client.ray.is_connected():
            _direct("ray://")
        return sys.modules["ray"].get_runtime_context().gcs_address
    if address := os.environ.get("RAY_ADDRESS"):
        return None if address == "local" else _direct(address)
    temporary = os.environ.get("TMPDIR", "/tmp") if sys.platform == "linux" else "/tmp"
    note = Path(os.environ.get("RAY_TMPDIR", temporary), "ray", "ray_current_cluster")
    try:
        address = note.read_text().strip()
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError):  # No note, or one that outlived its cluster.
        return None
    return address


def _direct(address: str) -> str:
    if address.startswith("ray://"):
        raise InputError(
            "Ray Client (ray://) would run the scheduler on the cluster, where results can't reach "
            "this store. Run the sweep on the head, with `ray submit` or `ray job submit`."
        )
    return address


def load_ray(address: str | None) -> None:
    """Import it, which takes seconds. It reads its switches on import."""
    quieten()
    if address is None:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Binds everything to loopback.
    importlib.import_module("ray.tune")


@contextlib.contextmanager
def connected(address: str | None, warn: Callable[[str], object]) -> Iterator[None]:
    """Ray, for the length of the block."""
    load_ray(address)
    if _is_connected():  # The caller made that connection, so it stays open.
        yield
        return
    import ray

    with contextlib.ExitStack() as stack:
        if address is None:
            home = stack.enter_context(scratch_folder())
            start = functools.partial(_start_local, home, _local_gpus(warn))
        else:
            start = functools.partial(_join, address)
        stack.callback(ray.shutdown)
        with _signals_left_alone():
            start()
        yield


@contextlib.contextmanager
def _signals_left_alone() -> Iterator[None]:
    """`ray.init` would take SIGTERM for good, and answer it with a native stack dump."""
    from ray._private import ray_constants, utils

    with (
        patch.object(utils, "set_sigterm_handler", lambda handler: None, create=True),
        patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True, create=True),
    ):
        yield


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _join(address: str) -> None:
    import ray

    try:
        ray.init(
            address,
            runtime_env={"py_modules": [str(_PACKAGE)]},  # Every worker runs the head's code.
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


def _start_local(home: Path, gpus: int) -> None:
    import ray

    # Ray's head probes the clouds' metadata addresses unless this file exists. No flag stops it.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    environment = {"HOME": str(home), "TMPDIR": str(home), "PYTHONUSERBASE": site.getuserbase()}
    # `scratch_folder` finds processes by their HOME, which Ray's process titles would overwrite.
    with patch.dict(os.environ, environment, SPT_NOENV="1"):
        ray.init(
            "local",
            num_cpus=cpus.allowed(),
            num_gpus=gpus,
            _temp_dir=str(home),
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )


def may_have_gpu() -> bool:
    return bool(shutil.which("nvidia-smi")) and os.environ.get("CUDA_VISIBLE_DEVICES") != ""


def _local_gpus(warn: Callable[[str], object]) -> int:
    """The cards that this build of torch can use. Most machines are spared the import."""
    if not may_have_gpu():
        return 0
    import torch

    from pcbias._training.cards import obstacle

    if why := obstacle():
        warn(f"This machine has a GPU, but {why}. So the CPU will train.")
        return 0
    return torch.cuda.device_count()
