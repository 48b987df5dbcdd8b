"""The forms in which a loop has its data. Each gives the plain tensors' result."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils import data as D

from helpers import read
from pcbias import Data, InputError, Recorder
from pcbias._data import loading
from pcbias.analysis import scores

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = torch.randn(30, 3, generator=torch.Generator().manual_seed(0))
X[:, 2] = X[:, 2] > 0
Y = X.argmax(1).roll(1)
PAIRS = D.TensorDataset(X, Y)


def linear():
    torch.manual_seed(0)
    return nn.Linear(3, 3)


def record(store, data, model=None):
    Recorder(model or linear(), data, name="mine", epochs=1, store=store).record()
    return scores(store)


def assert_scores(found, logits, y):
    assert list(found.class_name) == list(map(str, y.tolist()))
    np.testing.assert_array_equal(found.accessibility, logits.argmax(1) == y)
    own = logits.detach().softmax(1)[range(len(y)), y]
    np.testing.assert_allclose(found.confidence, own, atol=1e-6)


def frame():
    """Columns of three types, under an index that isn't the rows' positions."""
    table = pd.DataFrame(X.numpy(), index=range(30, 0, -1), columns=list("abc"))
    table = table.astype({"b": "Float64", "c": bool})
    return Data((table, pd.Series(Y.numpy(), table.index, "category")))


def doubled(items):
    x, y = D.default_collate(items)
    return 2 * x, y


FORMS = {
    "frame": frame,
    "lists": lambda: Data((X.tolist(), Y.tolist())),
    "reversed view": lambda: Data((X.flip(0).numpy()[::-1], Y.numpy()[:, None])),
    "dataset": lambda: Data(PAIRS),
    "with indices": lambda: Data(D.TensorDataset(X, Y, torch.arange(30))),
    "shuffled": lambda: D.DataLoader(PAIRS, 7, shuffle=True, drop_last=True),
    "a list's": lambda: D.DataLoader(list(PAIRS), 8),
    "a tuple's": lambda: D.DataLoader(tuple(PAIRS), 8),
    "weighted": lambda: D.DataLoader(PAIRS, 4, sampler=D.WeightedRandomSampler(Y + 1, 10)),
    "one rank's": lambda: D.DataLoader(PAIRS, 4, sampler=D.DistributedSampler(PAIRS, 2, 1)),
    "workers": lambda: Data(D.DataLoader(PAIRS, 8, shuffle=True, num_workers=1)),
    "collated": lambda: D.DataLoader(D.TensorDataset(X / 2, Y), 8, True, collate_fn=doubled),
    "dicts": lambda: Data(D.StackDataset(row=X.tolist(), label=Y.tolist())),
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return record(tmp_path_factory.mktemp("plain"), Data((X, Y)))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_data_joins_one_ensemble(form, plain, tmp_path):
    found = record(tmp_path, FORMS[form]())
    assert_scores(found, linear()(X), Y)
    assert list(found.condition) == list(plain.condition)


@pytest.mark.parametrize("sampler", [D.SubsetRandomSampler, list])
def test_samplers_that_split_one_dataset_keep_to_their_own_rows(sampler, tmp_path):
    order = np.random.default_rng(0).permutation(30).tolist()
    rows = {"train": order[:20], "test": order[20:]}
    train, test = (D.DataLoader(PAIRS, 8, sampler=sampler(own)) for own in rows.values())
    for split, found in record(tmp_path, Data(train, test=test)).groupby("split"):
        own = sorted(rows[split])
        assert list(found.name) == [f"{split}/{row}" for row in own]
        assert_scores(found, linear()(X[own]), Y[own])


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(9, 3)

    def forward(self, input_ids, attention_mask, labels=None):
        assert labels is None
        return {"logits": (self.embedding(input_ids) * attention_mask[..., None]).sum(1)}


def padded(items):
    rows = [torch.tensor(item["ids"]) for item in items]
    ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=1)
    labels = torch.tensor([item["label"] for item in items])
    return {
        "text": ["…"] * len(rows),
        "attention_mask": ids > 1,
        "input_ids": ids,
        "labels": labels,
    }


def test_sequences_are_padded_by_the_loader_and_passed_by_name(tmp_path):
    rng, model = np.random.default_rng(0), Bag()
    items = [{"ids": rng.integers(2, 9, rng.integers(1, 7)).tolist(), "label": int(y)} for y in Y]
    found = [
        record(tmp_path / str(size), D.DataLoader(items, size, True, collate_fn=padded), model)
        for size in (4, 30)
    ]
    assert_scores(
        found[0], torch.stack([model.embedding.weight[i["ids"]].sum(0) for i in items]), Y
    )
    assert list(found[0].condition) == list(found[1].condition)


class Noisy(D.TensorDataset):
    def __getitem__(self, row):
        x, y = super().__getitem__(row)
        random.random(), np.random.rand()
        return x + torch.rand(3), y


def test_augmentation_is_named_and_no_generator_moves(tmp_path):
    def next_draws(between):
        model, own = linear(), torch.Generator().manual_seed(0)
        random.seed(0), np.random.seed(0)
        between(model, loader := D.DataLoader(Noisy(X, Y), 30, shuffle=True, generator=own))
        return random.random(), np.random.rand(), next(iter(loader))[0].tolist()

    with pytest.warns(UserWarning, match="without augmentation"):
        found = next_draws(lambda model, loader: record(tmp_path, loader, model))
    assert found == next_draws(lambda *_: None)


def test_a_model_that_works_in_place_leaves_the_data_alone(tmp_path):
    x = X.clone()
    record(tmp_path, Data((x, Y)), nn.Sequential(nn.ReLU(inplace=True), linear()))
    assert torch.equal(x, X)


def test_data_that_are_shuffled_in_place_are_named(tmp_path):
    y = Y.clone()
    recorder = Recorder(linear(), Data((X, y)), name="mine", epochs=1, store=tmp_path)
    y[:] = y.flip(0)
    with pytest.warns(UserWarning, match="shuffled in place"):
        recorder.record()


class Odd(D.Sampler):
    def __iter__(self):
        return iter(range(1, 30, 2))


def test_a_sampler_that_may_leave_examples_out_is_named(tmp_path):
    with pytest.warns(UserWarning, match="Odd draws, so all 30"):
        record(tmp_path, D.DataLoader(PAIRS, 4, sampler=Odd()))
    assert len(read(tmp_path, "accessibility")) == 30


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (D.DataLoader(D.ChainDataset([])), "streams its examples"),
        (D.DataLoader(PAIRS, batch_size=None), "whole batches"),
        (D.DataLoader(PAIRS, sampler=[]), "empty"),
        (D.DataLoader(X), "Give .input, label. pairs"),
        (D.DataLoader([{"a": x, "b": x, "labels": y} for x, y in PAIRS]), "forward.. does: input"),
        (D.DataLoader([{"input": x, "y": y} for x, y in PAIRS]), 'the label as "labels"'),
        (Data((pd.DataFrame(X.numpy()), pd.Series(list("abc") * 10))), "whole numbers"),
        (D.DataLoader(D.TensorDataset(X, torch.eye(3)[Y]), collate_fn=doubled), "one for each"),
    ],
)
def test_data_that_cannot_be_followed_are_named(data, message, tmp_path):
    with pytest.raises(InputError, match=message):
        record(tmp_path, data)


def test_a_sweep_asks_for_a_loaders_dataset():
    with pytest.raises(InputError, match="give its dataset"):
        loading.load(Data(D.DataLoader(PAIRS)))
