"""Publishes a run's progress in its store, for `pcbias status --watch` and for MLflow."""

import contextlib
import os
import platform
import threading
import time
from collections.abc import Iterator

from pcbias._mlflow.live import LiveTracking
from pcbias._run.plan import Plan
from pcbias._run.writer import ResultWriter
from pcbias._store import activity
from pcbias._store.ledger import Inventory
from pcbias._store.store import Store

_EVERY = 2.0  # Seconds. A run that is over by then publishes nothing.


@contextlib.contextmanager
def heartbeat(
    plan: Plan, inventory: Inventory, store: Store, writer: ResultWriter, live: LiveTracking
) -> Iterator[None]:
    seconds = {e.id: len(e.lacking(inventory)) * e.cost.seconds for e in plan.to_prepare(inventory)}
    ended = threading.Event()

    def now() -> activity.Activity:
        meter, done = writer.meter, dict.fromkeys(seconds, 0.0)
        for block, behind in dict(meter.parts).items():
            done[block.ensemble.id] += behind
        rate = meter.rate
        return activity.Activity(
            token=live.token,
            sweep=plan.name,
            process=f"process {os.getpid()} on {platform.node()}",
            updated=time.time(),
            stage=meter.doing,
            share=meter.share,
            members=meter.members,
            stored=meter.members_stored,
            per_minute=rate and 60 * rate * meter.members,
            seconds_left=meter.seconds_left,
            conditions={id: min(1.0, done[id] / total) for id, total in seconds.items()},
            commits=dict(writer.commits),
            workers={name: block.ensemble.id for block, name in dict(writer.workers).items()},
            tracked=live.wanted,
        )

    def beat() -> None:
        while not ended.wait(_EVERY):
            now().publish(store.files)
            live.start()

    activity.clear_stale(store.files)
    thread = threading.Thread(target=beat)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        activity.withdraw(store.files, live.token)
