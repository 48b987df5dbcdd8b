"""A store of each released format opens whole. The archives are never to be rewritten."""

import shutil

import numpy as np
import pyarrow.parquet as pq

from helpers import ROOT, run
from pcbias import Data, Grid, Sweep
from pcbias._tables import SCHEMAS
from pcbias.analysis import scores

PIXELS = np.arange(20 * 4).reshape(20, 2, 2) ** 2 % 17
SMALL = {"dataset": Data((PIXELS, np.arange(20) % 2)), "width": 3, "epochs": 2, "members": 2}
SWEEP = Sweep(
    "format-1",
    quick=[
        Grid(**SMALL, model=["linear", "mlp"], loss="squared"),
        Grid(**SMALL, amplify="top"),
        Grid(model="diagonal", steps=2, members=2),
    ],
    measure=[
        *["convergence", "gradient_scale", "step_residual", "evolution"],
        *["projections", "penultimate", "forecast"],
    ],
)


def test_format_1(tmp_path):
    shutil.unpack_archive(ROOT / "tests/format-1.zip", tmp_path)
    store, trained = run(tmp_path, SWEEP)
    assert not trained and not store.survey().damaged
    for table, schema in SCHEMAS.items():
        assert pq.read_table(tmp_path / table).schema.equals(schema), table
    assert len(scores(tmp_path)) == 3 * 20
