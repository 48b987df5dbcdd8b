"""`pcbias ui`: bring MLflow up to date, and serve it."""

from argparse import Namespace

from pcbias._base.terminal import say, warn
from pcbias._mlflow.backend import Backend
from pcbias._mlflow.database import Backup
from pcbias._mlflow.experiments import is_active
from pcbias._mlflow.server import entrance, listen, runs_page, serve
from pcbias._mlflow.sync import sync
from pcbias._store.store import Store
from pcbias.analysis._report.folder import write_report


def command(options: Namespace) -> int:
    store = Store(options.store)
    backend = Backend.of(store)
    if not backend.is_server:
        listen(options.port).close()  # So that a busy port is refused at once.
    say("Updating the report and MLflow...")
    report = write_report(store)
    for fault in report.losses:
        warn(fault.in_words(store.location))
    experiments = sync(store, report.studies, warn)

    def link(address: str) -> None:
        page = runs_page if backend.is_server else entrance
        for sweep, experiment in experiments.items():
            id = experiment.experiment_id
            if is_active(experiment):
                say(f"Sweep {sweep}: {page(address, id)}")
            else:
                restore = f"MLFLOW_TRACKING_URI={address} mlflow experiments restore -x {id}"
                say(f"Sweep {sweep} was deleted in MLflow. To restore it: {restore}")

    def announce(address: str) -> None:
        link(address)
        say(f"MLflow is at {address}. Ctrl-C stops it.")

    if backend.is_server:
        if backend.uri.startswith("http"):
            link(backend.name)
        say(f"MLflow is up to date at {backend.name}")
    else:
        serve(backend, Backup(store, backend), options.port, announce)
    return 0
