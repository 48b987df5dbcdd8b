"""One node of `infra/slurm.sbatch`: `head IP`, or `worker ADDRESS`.

It prints the cluster's address once the node is up, and then holds it until SIGHUP or SIGTERM.
"""

import contextlib
import os
import signal
import sys

from pcbias._base.environment import quieten
from pcbias._base.errors import Error

_ENDINGS = signal.SIGHUP, signal.SIGTERM


def hold(role: str, address: str) -> None:
    quieten()
    from pcbias._run.ray import node

    # Without cgroups, a job sees the cards of other jobs too.
    gpus = len(set(os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")) - {"", "NoDevFiles"})
    with contextlib.ExitStack() as stack:
        if role == "head":
            address = stack.enter_context(node.head(gpus, address))
        else:
            stack.enter_context(node.worker(gpus, address))
        print(f"Ray is at {address}", flush=True)
        while True:
            signal.pause()


def _end(*_: object) -> None:
    for ending in _ENDINGS:  # A second signal mustn't cut the cleaning short.
        signal.signal(ending, signal.SIG_IGN)
    sys.exit(0)


if __name__ == "__main__":
    for ending in _ENDINGS:
        signal.signal(ending, _end)
    try:
        hold(*sys.argv[1:])
    except Error as error:
        sys.exit(f"Error: {error}")
