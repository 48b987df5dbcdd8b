import shutil

import pytest

from mlflow_runs import ui


@pytest.fixture(scope="session")
def server(swept, tmp_path_factory):
    with ui(shutil.copytree(swept[0], tmp_path_factory.mktemp("served") / "store")) as address:
        yield address
