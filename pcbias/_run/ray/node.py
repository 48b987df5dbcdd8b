"""Starts Ray's processes on this machine: in a private folder, and within the job's limits."""

import contextlib
import logging
import os
import secrets
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._common.utils import get_system_memory
from ray._private import ray_constants, services, utils
from ray._private.node import Node

from pcbias._base import cpus
from pcbias._base.errors import Error, first_line
from pcbias._base.scratch import scratch_folder
from pcbias._data import memory

# The raylet gives its agents 15 seconds to start, and no setting changes that. A second attempt
# finds their modules in the system's cache, and may find the machine less busy.
_ATTEMPTS = 3


@contextlib.contextmanager
def head(gpus: int, ip: str | None = None) -> Iterator[str]:
    """A new cluster, with this process connected to it. Yields its address."""
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))

    def start(folder: Path, cleanup: contextlib.ExitStack) -> None:
        cleanup.callback(ray.shutdown)
        with signals_left_alone(), _own_environment(folder), _bare(joinable=ip is not None):
            ray.init(
                "local",
                num_cpus=cpus.allowed(),
                num_gpus=gpus,
                object_store_memory=_object_store_memory(),
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
                _temp_dir=_temp_dir(folder),
                _node_ip_address=ip,
            )

    with _with_retries(start):
        yield ray.get_runtime_context().gcs_address


def worker(gpus: int, address: str) -> contextlib.AbstractContextManager[None]:
    """A node of the cluster at that address. Every port is one that the system chose."""

    def start(folder: Path, cleanup: contextlib.ExitStack) -> None:
        options = {
            "address": address,
            "num-cpus": cpus.allowed(),
            "num-gpus": gpus,
            "object-store-memory": _object_store_memory(),
            "temp-dir": _temp_dir(folder),
            "min-worker-port": 0,
            "max-worker-port": 0,
            "dashboard-agent-listen-port": 0,
        }
        command = [sys.executable, "-m", "ray.scripts.scripts", "start"]
        command += [f"--{name}={value}" for name, value in options.items() if value is not None]
        environment = os.environ | _environment(folder)
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)

    return _with_retries(start)


@contextlib.contextmanager
def signals_left_alone() -> Iterator[None]:
    """`ray.init` would keep SIGTERM's handler, and answer the signal with a native stack dump."""
    with (
        patch.object(utils, "set_sigterm_handler", lambda handler: None),
        patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        yield


@contextlib.contextmanager
def _with_retries(start: Callable[[Path, contextlib.ExitStack], None]) -> Iterator[None]:
    """Each attempt has its own scratch folder. Removing that also ends the attempt's processes."""
    for _ in range(_ATTEMPTS):
        with scratch_folder() as folder, contextlib.ExitStack() as cleanup:
            try:
                start(folder, cleanup)
            except AttributeError:  # Ray has renamed something that we patch. No retry can help.
                raise
            except Exception as error:  # Ray's timeout has no narrower class.
                failure = error
                continue
            yield
            return
    raise Error(
        f"Ray didn't start in {_ATTEMPTS} attempts: {first_line(failure)}. Run the same command "
        "when the machine is less busy, or train without Ray, with --inline."
    ) from failure


def _temp_dir(folder: Path) -> str:
    return str(folder / "ray")  # Ray lets everyone into this folder. Its parent stays private.


def _object_store_memory() -> int | None:
    """Ray's usual share of the job's memory, or None if Ray knows the job's limit by itself."""
    given = memory.limit()
    return utils.resolve_object_store_memory(given) if given < get_system_memory() else None


def _environment(folder: Path) -> dict[str, str]:
    # `scratch_folder` finds processes by their TMPDIR, which Ray's process titles would overwrite.
    environment = {"TMPDIR": str(folder), "SPT_NOENV": "1"}
    # Ray would free finished inputs only once a second, and short blocks' inputs would pile up.
    environment["RAY_free_objects_period_milliseconds"] = "100"
    if _object_store_memory():  # Ray would kill our workers for the memory that other jobs use.
        environment["RAY_memory_monitor_refresh_ms"] = "0"
    return environment


def _own_environment(folder: Path) -> contextlib.AbstractContextManager[object]:
    """Give `_environment` to the processes that `ray.init` starts, and to no others."""
    start = services.start_ray_process

    def start_process(command: list[str], kind: str, **options: Any) -> Any:
        updates = (options.pop("env_updates", None) or {}) | _environment(folder)
        return start(command, kind, env_updates=updates, **options)

    return patch.object(services, "start_ray_process", start_process)


def _bare(joinable: bool) -> contextlib.AbstractContextManager[object]:
    """Leaves out the processes that a sweep doesn't use, each of which takes a second or more.

    The API server would also probe the clouds' metadata addresses, even with no dashboard. The
    monitor serves only `ray status`, so it is kept for a cluster that others can join.
    """
    unused = ["start_api_server", "start_log_monitor"] + ["start_monitor"] * (not joinable)
    nothing: dict[str, Any] = dict.fromkeys(unused, lambda *_, **__: None)
    return patch.multiple(Node, **nothing)
