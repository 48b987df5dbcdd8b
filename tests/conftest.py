import os

import pytest
import torch

from helpers import SMALL, pcbias

torch.set_num_threads(1)
for name in ("MLFLOW_TRACKING_URI", "PCBIAS_PRESET", "PCBIAS_STORE"):
    os.environ.pop(name, None)
os.environ.update(
    RAY_ADDRESS="local",  # Never a developer's own cluster.
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    AWS_EC2_METADATA_DISABLED="true",
)


@pytest.fixture(scope="session")
def swept(tmp_path_factory):
    """A small sweep, run once through the real command line. Copy the store before changing it."""
    store = tmp_path_factory.mktemp("swept") / "store"
    result = pcbias("run", "loc", "--store", store, *SMALL)
    assert result.returncode == 0, result.stderr
    return store, result
