"""What a recorded model returns: logits or probabilities, bare or wrapped."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from helpers import read
from pcbias import Data, InputError, Recorder
from pcbias.analysis import scores
from recording import Scripted, play

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def logits(outputs):
    """[epochs + 1, examples, outputs]. Untrained, they lie between 0 and 1."""
    rng = np.random.default_rng(outputs)
    table = rng.normal(0, 2, (4, 12, outputs))
    table[0] = rng.uniform(0.1, 0.9, (12, outputs))
    return table, np.arange(12) % max(2, outputs)


def assert_read_as(table, y, store):
    z = np.concatenate([0 * table, table], axis=2) if table.shape[2] == 1 else table
    own, rival = z[:, range(len(y)), y], np.where(np.eye(z.shape[2])[y], -np.inf, z).max(axis=2)
    p, found = np.exp(own) / np.exp(z).sum(axis=2), scores(store)
    np.testing.assert_allclose(found.accessibility, (own > rival)[1:].mean(axis=0))
    np.testing.assert_allclose(found.confidence, p[1:].mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(found.aum, (own - rival)[1:].mean(axis=0), atol=1e-3)
    np.testing.assert_allclose(read(store, "curves").loss, -np.log(p).mean(axis=1), atol=1e-4)


@pytest.mark.parametrize(
    ("outputs", "last", "stated", "warns"),
    [
        (1, lambda z: z, None, False),
        (1, lambda z: z.squeeze(), None, False),
        (1, torch.sigmoid, None, True),
        (1, torch.sigmoid, "probabilities", False),
        (3, torch.sigmoid, None, True),
        (3, lambda z: z.softmax(1), None, False),
        (3, lambda z: z.softmax(1), "probabilities", False),
        (3, lambda z: z.log_softmax(1), None, False),
        (3, lambda z: (z, "features"), None, False),
        (3, lambda z: {"loss": 0, "logits": z}, None, False),
        (3, lambda z: SimpleNamespace(logits=z[:, :, None, None]), None, False),
    ],
)
def test_the_scores_are_those_of_the_logits(outputs, last, stated, warns, tmp_path):
    table, y = logits(outputs)
    with pytest.warns(UserWarning, match="a sigmoid's") if warns else contextlib.nullcontext():
        play(Scripted(table, last), y, tmp_path, outputs=stated)
    assert_read_as(table, y, tmp_path)


def test_logits_that_stay_between_0_and_1_can_be_declared(tmp_path):
    table, y = logits(1)
    table = 1 / (1 + np.exp(-table))
    play(Scripted(table), y, tmp_path, outputs="logits")
    assert_read_as(table, y, tmp_path)


@pytest.mark.parametrize(("outputs", "last"), [(1, torch.sigmoid), (3, lambda z: z.softmax(1))])
def test_probabilities_that_round_to_0_or_1_are_no_divergence(outputs, last, tmp_path):
    table, y = logits(outputs)
    play(Scripted(table, last), y, tmp_path / "mild", outputs="probabilities")
    play(Scripted(1e4 * table, last), y, tmp_path / "sure", outputs="probabilities")
    mild, sure = scores(tmp_path / "mild"), scores(tmp_path / "sure")
    assert list(sure.accessibility) == list(mild.accessibility) and np.isfinite(sure.aum).all()


@pytest.mark.parametrize("stated", [None, "probabilities"])
def test_probabilities_that_are_not_numbers_are_divergence(stated, tmp_path):
    table, y = logits(3)
    table[2:] = np.nan
    with pytest.warns(UserWarning, match="diverged: train loss was nan after epoch 2"):
        play(Scripted(table, lambda z: z.softmax(1)), y, tmp_path, outputs=stated)
    assert list(read(tmp_path, "members").state) == ["diverged"]


@pytest.mark.parametrize(
    ("first", "value", "last"),
    [(0, np.nan, lambda z: z.softmax(1)), (3, np.inf, lambda z: z), (3, -np.inf, lambda z: z)],
)
def test_a_test_output_that_is_not_finite_is_named_and_costs_no_run(first, value, last, tmp_path):
    table, y = logits(3)
    play(Scripted(table, last), y, tmp_path / "sound")
    table[first:, 10, y[10]] = value
    model, x = Scripted(table, last), np.arange(12.0)[:, None]
    data = Data((x[:9], y[:9]), test=(x[9:], y[9:]))
    with pytest.warns(UserWarning, match=rf"epoch {first}, .* finite for test/1\.") as warned:
        recorder = Recorder(model, data, name="mine", epochs=3, store=tmp_path / "store")
        for model.epoch in (1, 2, 3):
            recorder.record()
    assert len(warned) == 1 and list(read(tmp_path / "store", "members").state) == ["done"]
    found = scores(tmp_path / "store").sort_values(["split", "example"], ascending=[False, True])
    sound, columns = scores(tmp_path / "sound"), ["accessibility", "confidence", "aum"]
    others = np.arange(12) != 10
    np.testing.assert_allclose(found[columns][others], sound[columns][others], atol=1e-6)
    assert found.accessibility.iloc[10] == (table[1:first, 10].argmax(1) == y[10]).sum() / 3


def test_outputs_that_are_no_class_scores_are_named_before_a_store_is_made(tmp_path):
    with pytest.raises(InputError, match=r"returns \[3, 12\]"):
        play(Scripted(logits(3)[0], lambda z: z.T), logits(3)[1], tmp_path / "store")
    assert not (tmp_path / "store").exists()
