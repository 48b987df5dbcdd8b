"""Keeps MLflow in step with the store. The only importer of MLflow."""

from pcbias._base.errors import Error
from pcbias._base.quiet import quieten
from pcbias._store.store import Store
from pcbias._tracking.backend import Backend
from pcbias.analysis._report.folder import Report

quieten()


def update_mlflow(store: Store, report: Report) -> None:
    """Unless it shows this report already."""
    backend = Backend.of(store)
    if backend.shows(report.stamp):
        return
    try:
        from pcbias._tracking.sync import sync  # MLflow takes seconds to import.
    except ModuleNotFoundError as error:
        raise Error(
            f"MLflow wasn't updated, because {error.name} isn't installed. The results are stored, "
            "and `pcbias ui` catches up wherever it is."
        ) from error
    sync(store, report.studies)
    backend.mark(report.stamp)
