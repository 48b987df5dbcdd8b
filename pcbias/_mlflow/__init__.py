"""Keeps MLflow in step with the store. The only importer of MLflow."""

import importlib.util
import warnings

from pcbias._base.errors import Error
from pcbias._base.quiet import quieten
from pcbias._mlflow.backend import Backend, Warn
from pcbias._store.store import Store
from pcbias.analysis._report.folder import Report

quieten()


def is_installed() -> bool:
    return importlib.util.find_spec("mlflow") is not None


def update_mlflow(store: Store, report: Report, warn: Warn = warnings.warn) -> None:
    """Unless it shows this report already."""
    backend = Backend.of(store)
    with backend.explained():
        if backend.shows(report.stamp):
            return
        if not is_installed():
            raise Error(
                "MLflow wasn't updated, because mlflow isn't installed. The results are stored, "
                "and `pcbias ui` catches up wherever it is."
            )
        from pcbias._mlflow.sync import sync  # MLflow takes seconds to import.

        sync(store, report.studies, warn)
        backend.mark(report.stamp)
