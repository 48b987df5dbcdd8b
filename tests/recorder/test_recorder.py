"""A user's own training loop, recorded into a store."""

import copy
import gc
import pickle
import re
import shutil
import warnings

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch import nn

from helpers import blank_figures, call, read, snapshot
from pcbias import Data, Error, InputError, Recorder
from pcbias._store.files import Folder
from pcbias.analysis import scores
from recording import Scripted, play

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
Y = torch.where(X[:, 0] > 0, 3, 1)  # Of four outputs, two are never the label.


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 4))


def loop(model, after_epoch=lambda: None, lr=0.3):
    """Returns the verdicts after each of three epochs."""
    optimiser, verdicts = torch.optim.SGD(model.parameters(), lr=lr), []
    for _ in range(3):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(X), Y).backward()
        optimiser.step()
        after_epoch()
        verdicts.append((model.eval()(X).argmax(1) == Y).numpy())
        model.train()
    return np.array(verdicts)


def recorded(store, seed=0, lr=0.3, data=None, **options):
    model, options = network(seed), {"name": "mine", "epochs": 3, "member": seed} | options
    recorder = Recorder(model, data or Data((X, Y)), store=store, **options)
    return loop(model, recorder.record, lr), model


def test_it_stores_the_loops_verdicts_and_changes_nothing_in_it(tmp_path):
    verdicts, model = recorded(tmp_path)
    loop(alone := network())
    assert all(map(torch.equal, model.state_dict().values(), alone.state_dict().values()))
    np.testing.assert_array_equal(np.stack(read(tmp_path, "predictions").correct)[1:], verdicts)
    found = scores(tmp_path)
    assert list(found.class_name) == list(map(str, Y.tolist())) and set(found.split) == {"train"}
    assert found.accessibility_se.isna().all()


def test_runs_form_ensembles_that_the_report_compares(tmp_path, capsys, monkeypatch):
    blank_figures(monkeypatch)
    for seed in (0, 1, 42, 43):
        recorded(tmp_path, seed, config={"lr": 0.3})
        recorded(tmp_path, seed, lr=0.1, config={"lr": 0.1})
    with pytest.warns(UserWarning, match="diverged"):
        recorded(tmp_path, 5, lr=np.inf, config={"lr": 0.1})
    status, output, _ = call(capsys, "report", tmp_path)
    assert status == 0 and "config.lr" in output and "1 member diverged" in output
    assert list(read(tmp_path, "report/loc.parquet").n_per_side) == [2, 2]
    assert len(read(tmp_path, "report/effects.parquet")) == 1
    assert re.search(r"mine +2 +8 +0 +1 +0", call(capsys, "status", tmp_path)[1])
    assert list(scores(tmp_path, sweep="mine").groupby("model").members.first()) == [4, 4]


def test_no_run_is_lost_to_another_with_its_number(tmp_path):
    late = Recorder(
        model := network(), Data((X, Y)), name="mine", epochs=3, member=0, store=tmp_path
    )
    recorded(tmp_path, seed=2, member=None)
    with pytest.warns(UserWarning, match="this one is 1"):
        loop(model, late.record)
    assert list(read(tmp_path, "members").member) == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "already"),
        ({"member": 1, "epochs": 2}, "All 2 epochs"),
        ({"data": Data((X, Y + 1))}, "index the model's 4 outputs"),
        ({"data": Data((X, Y), subsample=10)}, "every example"),
        ({"data": Data("digits")}, "must be Data"),
        ({"config": {"schedule": print}}, "must be text"),
        ({"name": "../up"}, "can't name"),
        ({"outputs": "softmax"}, "Choose from: logits, probabilities"),
        ({"outputs": "probabilities", "member": 1}, "aren't probabilities"),
    ],
)
def test_misuse_is_named(options, message, tmp_path):
    recorded(tmp_path)
    with pytest.raises(InputError, match=message):
        recorded(tmp_path, **options)


def test_a_run_that_stops_early_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match=r"wasn't stored.*call finish\(\)"):
        recorded(tmp_path, epochs=4)
        gc.collect()
    assert not (tmp_path / "members").exists()


def test_a_script_that_is_run_three_times_leaves_each_network_once(tmp_path):
    for seed in range(4):
        recorded(tmp_path, seed, member=None)
    before = snapshot(tmp_path)
    for seed, member in zip([0, 1, 2, 3] * 2, [None] * 4 + [10, 11, 12, 13], strict=True):
        with pytest.warns(UserWarning, match=f"identical to its member {seed}, so it isn't stored"):
            recorded(tmp_path, seed, member=member)
    assert snapshot(tmp_path) == before and set(scores(tmp_path).members) == {4}


def test_runs_that_share_only_their_start_or_their_answers_are_both_kept(tmp_path):
    first, second = (recorded(tmp_path, lr=lr, member=None)[0] for lr in (0.3, 0.30001))
    np.testing.assert_array_equal(first, second)
    assert list(read(tmp_path, "members").member) == [0, 1]


def test_a_diverged_run_counts_once_too(tmp_path):
    with pytest.warns(UserWarning, match="diverged|identical"):
        for seed in (0, 1, 0):
            recorded(tmp_path, seed, lr=np.inf, member=None)
    assert list(read(tmp_path, "members").state) == ["diverged"] * 2


def test_a_run_is_recognised_in_a_store_that_has_no_fingerprints(tmp_path):
    """As the first release wrote them."""
    recorded(tmp_path, 7)
    shutil.rmtree(tmp_path / "index")
    (path,) = (tmp_path / "members").iterdir()
    table = pq.read_table(path)
    pq.write_table(table.replace_schema_metadata({"sizes": table.schema.metadata[b"sizes"]}), path)
    with pytest.warns(UserWarning, match="identical to its member 7"):
        recorded(tmp_path, 7, member=None)


def test_a_run_that_stops_keeps_its_last_answers(tmp_path, capsys):
    # The chance of the label in epochs 0 to 3, of 5. The examples are learned, late, and forgotten.
    chances = np.array([[0.1, 0.2, 0.8, 0.9], [0.1, 0.1, 0.2, 0.6], [0.9, 0.7, 0.6, 0.3]])
    held = np.column_stack([chances, chances[:, -1], chances[:, -1]])
    y = np.array([1, 1, 0])
    for store, p in ((tmp_path / "stopped", chances), (tmp_path / "whole", held)):
        model = Scripted(np.log(p / (1 - p)).T * (2 * y - 1))
        recorder = play(model, y, store, epochs=5)
        model.table = -model.table  # As when the best weights are restored.
        recorder.finish()
        recorder.finish()
    found = scores(tmp_path / "stopped")
    assert list(found.accessibility) == [0.8, 0.6, 0.4] and list(found.learned_epoch) == [2, 3, 6]
    np.testing.assert_allclose(found.confidence, held[:, 1:].mean(axis=1), rtol=1e-5)
    for table in ("accessibility", "curves", "predictions"):
        assert snapshot(tmp_path / "stopped" / table) == snapshot(tmp_path / "whole" / table)
    assert list(read(tmp_path / "stopped", "members").reason) == ["stopped after epoch 3 of 5"]
    assert read(tmp_path / "whole", "members").reason.isna().all()
    assert call(capsys, "status", tmp_path / "stopped")[0] == 0


def test_runs_of_unequal_length_form_one_ensemble(tmp_path):
    expected = []
    for seed, length in enumerate((3, 2, 1)):
        model = network(seed)
        recorder = Recorder(model, Data((X, Y)), name="mine", epochs=3, store=tmp_path)
        with pytest.raises(InputError, match="No epoch is recorded"):
            recorder.finish()
        steps = iter([recorder.record] * length + [lambda: None] * 3)
        verdicts = loop(model, lambda steps=steps: next(steps)())
        expected.append(verdicts[np.minimum(range(3), length - 1)])
        with warnings.catch_warnings(record=True, action="always") as caught:
            recorder.finish()
        assert ["before half" in str(each.message) for each in caught] == [True] * (length == 1)
    np.testing.assert_allclose(scores(tmp_path).accessibility, np.mean(expected, axis=(0, 1)))
    with pytest.raises(InputError, match="stopped after epoch 1 of 3, and is finished"):
        recorder.record()


def test_a_run_that_could_not_be_stored_is_stored_by_finish(tmp_path):
    recorder = Recorder(model := network(), Data((X, Y)), name="mine", epochs=3, store=tmp_path)
    (tmp_path / "curves").write_text("A file is in the way of the folder.")
    with pytest.raises((Error, OSError)):
        loop(model, recorder.record)
    (tmp_path / "curves").unlink()
    recorder.finish()
    np.testing.assert_allclose(scores(tmp_path).accessibility, loop(network()).mean(axis=0))


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_model_that_holds_its_recorder_can_be_copied(copied, tmp_path):
    model = network()
    model.recorder = Recorder(model, Data((X, Y)), name="mine", epochs=3, store=tmp_path)
    twin = copied(model)
    assert len(pickle.dumps(model.recorder)) < 200
    for method in (twin.recorder.record, twin.recorder.finish):
        with pytest.raises(InputError, match="a copy of a Recorder"):
            method()
    verdicts = loop(model, model.recorder.record)
    np.testing.assert_allclose(scores(tmp_path).accessibility, verdicts.mean(axis=0))


def test_lazy_layers_are_built_as_a_first_call_would_build_them(tmp_path):
    def lazy():
        return nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.LazyLinear(4))

    torch.manual_seed(0)
    expected = [loop(lazy()) for _ in range(2)]
    torch.manual_seed(0)
    for model in (lazy(), lazy()):  # Nothing but their layers draws from the generator.
        loop(model, Recorder(model, Data((X, Y)), name="mine", epochs=3, store=tmp_path).record)
    found = np.stack(read(tmp_path, "predictions").query("epoch > 0").correct)
    np.testing.assert_array_equal(found, np.concatenate(expected))

    model.unused = nn.LazyLinear(2)  # As a head that only train mode calls.
    model.forward = model[0].forward
    Recorder(model, Data((X, Y)), name="other", epochs=1, store=tmp_path).record()


def test_a_run_reads_no_more_of_a_store_that_has_grown(tmp_path, monkeypatch):
    touched, counts = [], []
    read_file, list_folder = Folder.read, Folder.sizes

    def listing(self, *where):
        touched.extend(found := list_folder(self, *where))
        return found

    monkeypatch.setattr(Folder, "read", lambda self, n: touched.append(n) or read_file(self, n))
    monkeypatch.setattr(Folder, "sizes", listing)
    for seed in range(26):
        touched.clear()
        recorder = Recorder(network(seed), Data((X, Y)), name="mine", epochs=2, store=tmp_path)
        opening = len(touched)
        recorder.record()
        assert len(touched) == opening
        recorder.record()
        counts.append(len(touched))
    assert max(counts[22:]) <= max(counts[2:6]) + 1  # A shard of the index may or may not exist.
