import shutil

import pytest

from mlflow_runs import ui


@pytest.fixture(scope="session")
def moved(swept, tmp_path_factory):
    """The store that `server` serves."""
    return shutil.copytree(swept[0], tmp_path_factory.mktemp("served") / "moved here")


@pytest.fixture(scope="session")
def server(moved):
    with ui(moved) as address:
        yield address
