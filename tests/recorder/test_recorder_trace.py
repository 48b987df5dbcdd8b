"""Recording leaves no trace: a loop ends bit for bit as it does with no Recorder."""

import collections
import contextlib
import dataclasses
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils import data as D

from helpers import read
from pcbias import Data, Recorder

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = torch.randn(24, 3, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()
RNG, CALLS = np.random.default_rng(), 0


def trained(model, loader, store=None, around=contextlib.nullcontext):
    """The logits of every step, and the next draws of the global generators."""
    global RNG, CALLS
    RNG, CALLS, Counting.calls = np.random.default_rng(0), 0, 0
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    model, loader, seen = model(), loader(), []
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    recorder = store and Recorder(model, loader, name="mine", epochs=2, store=store)
    for _ in range(2):
        for x, y in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(logits := model(x), y).backward()
            optimiser.step()
            seen.append(logits.tolist())
        with around():
            recorder and recorder.record()
    return seen, random.random(), np.random.rand(), torch.rand(1).item()


def plain():
    return D.DataLoader(D.TensorDataset(X, Y), 8, True, generator=torch.Generator().manual_seed(0))


class Adapted(nn.Linear):
    """Merges its adapter in eval mode, as loralib does. Taking it out again rounds."""

    def __init__(self):
        super().__init__(3, 2)
        self.adapter, self.merged = nn.Parameter(torch.randn(2, 3)), False

    def train(self, mode=True):
        if mode == self.merged:
            self.weight.data += self.adapter.data * (-1 if mode else 1)
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.merged else x @ self.adapter.T)


class Counting(nn.Linear):
    calls = 0

    def __init__(self):
        super().__init__(3, 2)
        self.register_buffer("mean", torch.zeros(3))
        self.register_buffer("last", torch.zeros(()), persistent=False)
        self.own, self.sizes, self.total, self.table = 0, [], np.zeros(1), None

    def forward(self, x):
        global CALLS
        CALLS, self.own, Counting.calls = CALLS + 1, self.own + 1, Counting.calls + 1
        self.mean.lerp_(x.mean(0), 0.1)
        self.last = self.last + 1
        self.sizes.append(len(x))
        self.total += 1
        if self.table is None:
            self.table = x.std(0)
        count = CALLS + self.own + self.calls + len(self.sizes) + self.total[0] + self.last
        return super().forward((x - self.mean) / self.table) / count


@dataclasses.dataclass(slots=True)
class Slotted:
    rng: np.random.Generator


def noise():
    """Draws from every kind of generator, each held in another way."""
    held = {"a": [random.Random(0)], "b": Slotted(np.random.default_rng(0))}
    draw, own = np.random.RandomState(0).normal, torch.Generator().manual_seed(0)

    def add(x):
        shared = random.random() + np.random.normal() + RNG.random() + torch.rand(3)
        private = held["a"][0].random() + held["b"].rng.random() + draw()
        return x + shared + private + torch.rand(3, generator=own)

    return add


def noisy():
    add, layer = noise(), nn.Linear(3, 2)
    layer.register_forward_pre_hook(lambda _, inputs: add(*inputs))
    return layer


def frozen_norm():
    return nn.Sequential(nn.BatchNorm1d(3).eval(), nn.Dropout(), nn.Linear(3, 2))


def observed():
    """Its observer follows the inputs in eval mode too."""
    return nn.Sequential(nn.Linear(3, 2), torch.ao.quantization.FakeQuantize())


class Renormed(nn.Embedding):
    """Looking a row up shortens it, in place."""

    def __init__(self):
        super().__init__(2, 2, max_norm=0.1)

    def forward(self, x):
        return super().forward((x[:, 0] > 0).long()) + self.weight.sum(0)


class Expanded(nn.Linear):
    def __init__(self):
        super().__init__(3, 2)
        self.register_buffer("unset", torch.full((1,), torch.nan).expand(3))
        self.register_buffer("calls", torch.zeros(1).expand(2))

    def forward(self, x):
        self.calls[0] += 1
        return super().forward(x) / self.calls.clone()


MODELS = {
    "expanded buffers": Expanded,
    "adapter": Adapted,
    "counters and caches": Counting,
    "generators": noisy,
    "frozen norm": frozen_norm,
    "observer": observed,
    "max_norm": Renormed,
    "scripted": lambda: torch.jit.script(frozen_norm()),
}


@pytest.mark.parametrize("model", MODELS)
def test_a_model_trains_as_it_does_unrecorded(model, tmp_path):
    assert trained(MODELS[model], plain, tmp_path) == trained(MODELS[model], plain)


def test_it_records_in_inference_mode(tmp_path):
    """As in Lightning's validation hooks."""
    assert trained(Counting, plain, tmp_path, torch.inference_mode) == trained(Counting, plain)


class Cached(D.TensorDataset):
    def __init__(self):
        super().__init__(X, Y)
        self.cache, self.filled = {}, np.zeros(len(X), bool)

    def __getitem__(self, row):
        if not self.filled[row]:
            self.cache[row], self.filled[row] = X[row], True
        return self.cache[row], Y[row]


def test_a_datasets_cache_stays_in_step_with_its_flags(tmp_path):
    def loader():
        return D.DataLoader(Cached(), 8, True)

    assert trained(frozen_norm, loader, tmp_path) == trained(frozen_norm, loader)


class Long(D.Dataset):
    def __init__(self, items):
        self.items, self.cache, self.filled = items, {}, [False] * 1000

    def __len__(self):
        return 1000

    def __getitem__(self, row):
        if not self.filled[row]:
            self.cache[row], self.filled[row] = self.items[row], True
        return torch.tensor(self.cache[row][:]), Y[row]


@pytest.mark.parametrize("holder", [list, tuple, collections.UserList])
def test_rows_that_are_not_recorded_are_not_looked_into(holder, tmp_path):
    class Row(list):
        def __iter__(self):
            pytest.fail("A row outside the subset was read.")

    dataset = Long(holder([*X.tolist(), *(Row([0.0] * 3) for _ in range(976))]))
    data = Data(D.Subset(dataset, range(24)))
    Recorder(nn.Linear(3, 2), data, name="mine", epochs=1, store=tmp_path).record()
    assert not dataset.cache and not any(dataset.filled)


def test_each_of_many_joined_datasets_is_put_back(tmp_path):
    parts = [Cached() for _ in range(101)]
    data = Data(D.Subset(D.ConcatDataset(parts), range(0, 101 * 24, 25)))
    Recorder(nn.Linear(3, 2), data, name="mine", epochs=1, store=tmp_path).record()
    assert not any(part.cache for part in parts)


class Augmented(D.TensorDataset):
    def __init__(self):
        super().__init__(X, Y)
        self.add, self.reads = noise(), 0

    def __getitem__(self, row):
        self.reads += 1
        return self.add(X[row]) + 1 / self.reads, Y[row]


def test_augmented_data_are_named_and_left_as_they_were(tmp_path):
    def loader():
        add = noise()
        return D.DataLoader(
            Augmented(),
            8,
            True,
            collate_fn=lambda b: D.default_collate([(add(x), y) for x, y in b]),
        )

    with pytest.warns(UserWarning, match="without augmentation"):
        found = trained(frozen_norm, loader, tmp_path)
    assert found == trained(frozen_norm, loader)


@pytest.mark.parametrize("workers", [0, 1])
def test_runs_on_data_with_a_generator_of_their_own_form_one_ensemble(workers, tmp_path):
    class Jittered(D.TensorDataset):
        def __getitem__(self, row):
            return X[row] + self.rng.random(), Y[row]

    for _ in range(2):
        (dataset := Jittered(X, Y)).rng = np.random.default_rng()
        loader = D.DataLoader(dataset, 24, num_workers=workers)
        with pytest.warns(UserWarning, match="without augmentation"):
            Recorder(nn.Linear(3, 2), loader, name="mine", epochs=1, store=tmp_path).record()
    assert list(read(tmp_path, "members").member) == [0, 1]


def test_gradients_flow_after_a_record_inside_autocast(tmp_path):
    model = nn.Linear(3, 2)
    recorder = Recorder(model, Data((X, Y)), name="mine", epochs=1, store=tmp_path)
    with torch.autocast("cpu"):
        recorder.record()
        model(X).sum().backward()
    assert model.weight.grad.any()


def test_it_compiles_nothing(tmp_path):
    graphs = []
    model = torch.compile(nn.Linear(3, 2), backend=lambda graph, _: graphs.append(graph) or graph)
    Recorder(model, Data((X, Y)), name="mine", epochs=1, store=tmp_path).record()
    assert not graphs
    model(X)
    assert len(graphs) == 1
