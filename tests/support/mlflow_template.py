"""MLflow takes over a second to make an empty database, so the tests make one and copy it."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from mlflow.store.db import utils


def reuse_empty_database(folder: Path) -> None:
    """The first process to make one leaves a copy in `folder`, for itself and the others."""
    make, template = utils._initialize_tables, folder / "empty-mlflow.db"

    def make_or_copy(engine):
        if engine.name != "sqlite" or not utils._is_empty_database(engine):
            make(engine)
        elif template.exists():
            _copy(template, engine.url.database)
        else:
            make(engine)
            _copy(engine.url.database, unfinished := template.with_suffix(f".{os.getpid()}"))
            unfinished.replace(template)

    utils._initialize_tables = make_or_copy


def _copy(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)
