"""The forms in which a loop has its data. Each gives the plain tensors' result."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils import data as D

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
    Recorder(
        linear() if model is None else model, data, name="mine", epochs=1, store=store
    ).record()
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


def popped(items):
    y = torch.stack([item.pop("y") for item in items])
    return D.default_collate(items)["x"], y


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
    "popped": lambda: D.DataLoader(D.StackDataset(x=X, y=Y), 8, collate_fn=popped),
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


@pytest.mark.parametrize(
    "reordered",
    [
        lambda items: sorted(items, key=lambda item: -len(item["ids"])),
        lambda items: items.sort(key=lambda item: item["ids"]) or items,
        lambda items: items[::-1],
        lambda items: np.random.permutation(items).tolist(),
    ],
)
def test_a_collate_fn_may_reorder_its_batch(reordered, tmp_path):
    """Each batch has one label, so only the inputs show the order."""
    rng, model, y = np.random.default_rng(0), Bag(), torch.arange(30) // 10
    items = [{"ids": rng.integers(2, 9, rng.integers(1, 7)).tolist(), "label": int(k)} for k in y]
    loader = D.DataLoader(items, 10, collate_fn=lambda batch: padded(reordered(batch)))
    expected = torch.stack([model.embedding.weight[item["ids"]].sum(0) for item in items])
    assert_scores(record(tmp_path, loader, model), expected, y)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = linear()

    def forward(self, x, mask=None):
        return self.head(x if mask is None else x * mask)


class Passing(nn.Sequential):
    def forward(self, *given, **rest):
        return self[0](*given, **rest)


class Picking(nn.Sequential):
    def forward(self, x, **rest):
        return self[0](x, rest.get("mask"))


MASKS = torch.arange(90).reshape(30, 3) % 4 > 0
ITEMS = D.StackDataset(mask=MASKS, index=range(30), text=["…"] * 30, x=X, label=Y)


@pytest.mark.parametrize(
    "wrap",
    [Passing, Picking, nn.DataParallel, functools.partial(torch.compile, backend="eager")],
)
def test_a_wrapper_gets_every_input(wrap, plain, tmp_path):
    found = record(tmp_path, Data(ITEMS), wrap(Masked()))
    assert_scores(found, linear()(X * MASKS), Y)
    np.testing.assert_array_equal(found.discriminability, plain.discriminability)  # Of x.


def test_runs_that_lost_an_input_are_another_ensemble(tmp_path):
    record(tmp_path, Data(PAIRS), Picking(Masked()))
    assert record(tmp_path, Data(ITEMS), Picking(Masked())).condition.nunique() == 2


@pytest.mark.parametrize(
    "items",
    [
        D.TensorDataset(X, Y, MASKS),
        D.StackDataset(x=X, keep=MASKS, label=Y),
        D.StackDataset(mask=MASKS, label=Y),
    ],
)
def test_an_input_that_might_be_lost_is_refused(items, tmp_path):
    with pytest.raises(InputError, match=r"forward\(\)"):
        record(tmp_path, Data(items), Masked())


def test_a_model_that_works_in_place_leaves_the_data_alone(tmp_path):
    x = X.clone()
    record(tmp_path, Data((x, Y)), nn.Sequential(nn.ReLU(inplace=True), linear()))
    assert torch.equal(x, X)


@pytest.mark.parametrize("given", [lambda *pair: pair, D.TensorDataset])
def test_data_that_are_shuffled_in_place_keep_their_own_scores(given, tmp_path):
    x, y, order = X.clone(), Y.clone(), torch.randperm(30)
    recorder = Recorder(linear(), Data(given(x, y)), name="mine", epochs=1, store=tmp_path)
    x[:], y[:] = x[order], y[order]
    recorder.record()
    assert_scores(scores(tmp_path), linear()(X), Y)


@pytest.mark.parametrize("changed", [0, 1])
def test_inputs_or_labels_that_move_alone_are_refused(changed, tmp_path):
    pair = X.repeat(10, 1), Y.repeat(10)
    recorder = Recorder(linear(), Data(pair), name="mine", epochs=1, store=tmp_path)
    pair[changed][:] = pair[changed].roll(1, 0)
    with pytest.raises(InputError, match="data have changed"):
        recorder.record()
    pair[changed][:] = pair[changed].roll(-1, 0)
    recorder.record()


def test_augmentation_may_start_after_the_recorder_is_made(tmp_path):
    x = X.clone()
    recorder = Recorder(linear(), Data((x, Y)), name="mine", epochs=2, store=tmp_path)
    x += torch.randn(30, 3)
    with pytest.warns(UserWarning, match="without augmentation"):
        recorder.record()
    recorder.record()
    assert_scores(scores(tmp_path), linear()(x), Y)


@pytest.mark.parametrize("key", ["input", "unnamed"])
@pytest.mark.parametrize("collate", [None, lambda items: D.default_collate(items) | {"tags": []}])
def test_an_empty_list_is_no_input(key, collate, tmp_path):
    items = [{key: x, "label": y, "tags": []} for x, y in PAIRS]
    assert_scores(record(tmp_path, D.DataLoader(items, 8, collate_fn=collate)), linear()(X), Y)


def test_a_test_frames_columns_are_taken_by_name(tmp_path):
    table = pd.DataFrame(X.numpy(), columns=list("abc"))
    found = record(tmp_path, Data((table[:20], Y[:20]), test=(table[list("cab")][20:], Y[20:])))
    assert_scores(found.query("split == 'test'"), linear()(X[20:]), Y[20:])


class Drawn(D.Sampler):
    """Gives `rows(generator)` in each epoch."""

    def __init__(self, rows):
        self.rows, self.generator = rows, np.random.default_rng(0)

    def __iter__(self):
        return iter(self.rows(self.generator))


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        ({"sampler": Drawn(lambda rng: rng.permutation(range(1, 30, 2)))}, range(1, 30, 2)),
        ({"sampler": Drawn(lambda rng: rng.choice(30, 15))}, range(30)),
        ({"sampler": Drawn(lambda _: itertools.cycle(range(20)))}, range(20)),
        ({"batch_sampler": Drawn(lambda rng: rng.permutation(20).reshape(5, 4))}, range(20)),
    ],
)
def test_a_sampler_of_ones_own_gives_its_examples_and_is_not_drawn_from(options, rows, tmp_path):
    found = record(tmp_path, D.DataLoader(PAIRS, **options))
    assert_scores(found, linear()(X[rows]), Y[rows])
    (sampler,) = options.values()
    assert sampler.generator.random() == np.random.default_rng(0).random()


class Relabelled(D.TensorDataset):
    def __getitem__(self, row):
        return X[row], torch.randint(3, ())


class Scaling(D.DataLoader):
    def __iter__(self):
        return ((2 * x, y) for x, y in super().__iter__())


def named(*classes):
    dataset = D.TensorDataset(X, Y)
    dataset.classes = classes
    return dataset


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
        (D.DataLoader(PAIRS, 8, collate_fn=lambda b: doubled(b[1:])), "makes 7 examples of 8"),
        (D.DataLoader(PAIRS, sampler=Drawn(lambda rng: rng.choice(20, 30))), "drew 20 of its"),
        (D.DataLoader(PAIRS, sampler=(row for row in range(30))), "can't be copied"),
        (Scaling(PAIRS), "its own __iter__"),
        (Data(Relabelled(X, Y)), "another label each time"),
        (Data(named(*"abc"), test=named(*"bca")), "one to one"),
        (Data((X, torch.where(torch.arange(30) < 3, -100, Y))), "a Subset without them"),
    ],
)
def test_data_that_cannot_be_followed_are_named(data, message, tmp_path):
    with pytest.raises(InputError, match=message):
        record(tmp_path, data)


def test_a_sweep_asks_for_a_loaders_dataset():
    with pytest.raises(InputError, match="give its dataset"):
        loading.load(Data(D.DataLoader(PAIRS)))
