"""Batches of one size, and training that the caller's switches don't reach."""

import numpy as np
import pytest
import torch

from helpers import quickly
from pcbias import Data, Grid, Sweep
from pcbias._conditions.condition import Condition
from pcbias._training.batches import Batches
from pcbias._training.samplers import Examples, order_for
from pcbias._training.seeds import Seeds
from reference import noise


@pytest.mark.parametrize(("n", "steps"), [(16, 2), (17, 3), (23, 3), (9, 2)])
def test_every_batch_is_full_of_distinct_rows_and_an_epoch_has_them_all(n, steps):
    c = Condition.of(batch_size=8)
    data = noise(c, n)
    x, y = torch.arange(float(n))[:, None], torch.tensor(data.y_train)
    batches = Batches(x, y, data, c, order_for(Examples(c, data.y_train)))
    rows = [inputs.flatten().tolist() for inputs, _ in batches.epoch(1, [Seeds(0, 0)])]
    assert [len(set(batch)) for batch in rows] == [8] * steps
    assert set(np.ravel(rows)) == set(range(n)) and c.fills_a_batch(n) == (n != 16)


def test_one_more_example_ruins_no_member(tmp_path):
    grid = Grid(dataset=Data("digits", subsample=1001), model="mlp", width=32, lr=0.1, members=12)
    found = quickly(Sweep("s", quick=grid), tmp_path).table("curves", split="test", epoch=10)
    assert found.accuracy.min() > 0.85


def switches():
    backends = torch.backends
    each = backends, backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul
    return [part.fp32_precision for part in each], torch.get_default_dtype()


@pytest.mark.parametrize(
    "change",
    [
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: torch.set_default_dtype(torch.float64),
    ],
)
def test_an_inline_run_neither_heeds_nor_changes_the_callers_switches(change, tmp_path):
    grid = Grid(dataset=Data("digits", subsample=100), model="mlp", width=64, members=1, epochs=1)
    expected = quickly(Sweep("s", quick=grid), tmp_path / "plain").table("curves").loss
    try:
        change()
        before = switches()
        found = quickly(Sweep("s", quick=grid), tmp_path / "changed").table("curves").loss
        assert switches() == before and found.equals(expected)
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)
        for part in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
            part.fp32_precision = "none"
