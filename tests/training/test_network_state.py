"""A user's network resumes to the same results, or else gets no checkpoint and starts again."""

import collections
import io
import random
import threading
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from pcbias._base.errors import Unsaveable
from pcbias._run.block import Block, Spacing, train_block
from pcbias._run.ensemble import PlannedEnsemble
from reference import final_logits, noise, own

SHAPE = (1, 4, 4)
CALLS = 0


class Schedule:
    def __init__(self):
        self.steps = 0

    def __getstate__(self):
        return None  # So pickle wouldn't see its steps.


class Remembering(nn.Module):
    """In training, its logits are scaled by `habit(self, x)`."""

    everywhere = 0

    def __init__(self, habit):
        super().__init__()
        self.head, self.habit = nn.Linear(16, 3), habit
        self.register_buffer("mean", None)
        self.register_buffer("bank", torch.empty(0))
        self.steps, self.schedule, self.array = 0, Schedule(), np.zeros(2)
        self.recent, self.tally = collections.deque(maxlen=4), collections.Counter()
        self.python, self.torch = random.Random(1), torch.Generator().manual_seed(1)
        self.numpy, self.legacy = np.random.default_rng(1), np.random.RandomState(1)
        self.ticks, self.lock, self.total = iter(range(1, 999)), threading.Lock(), torch.zeros(())
        self.register_buffer("pair", torch.ones(2), persistent=False)
        self.constants = {"table": torch.eye(2).to_sparse(), "rows": torch.eye(2).unbind()}

    def forward(self, x):
        self.last = self.head(x.flatten(1))
        return self.last * (self.habit(self, x) if self.training else 1)


def global_generators(net, x):
    return random.random() + np.random.rand() + torch.rand(())


def tensors(net, x):
    """One grows, one is replaced by another dtype, and one is changed in place."""
    net.bank = torch.cat([net.bank, x.mean()[None]])
    net.total = net.total.double() + x.mean()
    net.pair *= 0.9
    return net.bank.sum() + net.total + net.pair[0]


def own_generators(net, x):
    drawn = net.python.gauss(0, 1) + net.numpy.random() + net.legacy.randn()
    return drawn + torch.rand((), generator=net.torch)


def attributes(net, x):
    net.steps += 1
    net.schedule.steps += 2
    net.late = getattr(net, "late", np.float32(1)) * np.float32(0.9)
    return 1 / net.steps + 1 / net.schedule.steps + float(net.late)


def buffers(net, x):
    net.mean = x.mean() if net.mean is None else 0.9 * net.mean + x.mean()
    net.bank = torch.cat([net.bank, x.mean()[None]])
    return net.mean + net.bank.sum()


def containers(net, x):
    net.recent.append({"mean": x.mean()})
    net.tally[len(x)] += 1
    net.array += 0.1
    return sum(each["mean"] for each in net.recent) + 1 / net.tally.total() + net.array[0]


def globals_and_classes(net, x):
    global CALLS
    CALLS += 1
    type(net).everywhere += 1
    warnings.warn("Python notes this in the globals", stacklevel=1)
    return 1 / CALLS + 1 / net.everywhere


def global_alone(net, x):
    global CALLS
    CALLS += 1
    return 1


def view(net, x):
    net.total = net.pair[0]
    return 1


def closure():
    calls = 0

    def habit(net, x):
        nonlocal calls
        calls += 1
        return 1 / calls

    return habit


def first_checkpoint(c, data):
    ensemble = c.part("model").trainer(c, data, [0])
    return next(ensemble.checkpoint() for _ in ensemble if ensemble.between_epochs)


def assert_resumes(factory):
    c = own(factory, epochs=3, momentum=0.5)
    data = noise(c, 20, SHAPE)
    expected = final_logits(c.part("model").trainer(c, data, [0]), data)
    checkpoint = first_checkpoint(c, data)
    random.seed(), np.random.seed()  # As in another process.
    resumed = c.part("model").trainer(c, data, [0])
    resumed.restore(checkpoint)
    again = next(resumed.checkpoint() for _ in resumed if resumed.between_epochs)
    resumed = c.part("model").trainer(c, data, [0])
    resumed.restore(again)
    assert torch.equal(final_logits(resumed, data), expected)


@pytest.mark.parametrize("habit", [global_generators, tensors])
def test_it_resumes_bit_for_bit(habit):
    assert_resumes(lambda: Remembering(habit))


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


@pytest.mark.parametrize(
    "layer",
    [
        lambda: Recurrent(4, 4, batch_first=True),
        lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
        lambda: nn.utils.spectral_norm(nn.Linear(4, 4)),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)),
        lambda: nn.LazyBatchNorm1d(momentum=None),
        lambda: nn.utils.weight_norm(nn.Linear(4, 4)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
        lambda: prune.l1_unstructured(nn.Linear(4, 4), "weight", 0.5),
        lambda: torch.compile(nn.Linear(4, 4), backend="eager"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
def test_so_do_torchs_layers_with_state_of_their_own(layer):
    assert_resumes(lambda: nn.Sequential(nn.Flatten(1, 2), layer(), nn.Flatten(), nn.LazyLinear(3)))


def test_so_does_a_network_of_torchvisions():
    def swin():
        import torchvision

        network = torchvision.models.SwinTransformer([2, 2], 4, [2], [1], [2, 2], num_classes=3)
        return nn.Sequential(nn.Conv2d(1, 3, 1), network)

    assert_resumes(swin)


def test_so_does_one_of_hugging_faces():
    transformers = pytest.importorskip("transformers", reason="It needs that library.")
    sizes = {"hidden_size": 4, "intermediate_size": 4, "image_size": 4, "patch_size": 2}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_channels": 1, "num_labels": 3}
    kind, config = transformers.ViTForImageClassification, transformers.ViTConfig
    assert_resumes(lambda: kind(config(**sizes, **counts)))


def test_loading_its_class_again_changes_nothing():
    """As a measurement that names the class does, at each epoch."""
    options = {"gain": 2}

    class Scaled(nn.Linear):
        def __init__(self):
            super().__init__(16, 3)
            self.options = options

        def forward(self, x):
            return super().forward(x.flatten(1)) * self.options["gain"]

    c = own(Scaled)
    ensemble = c.part("model").trainer(c, noise(c, 8, SHAPE), [0])
    c.model.load()
    assert next(ensemble.checkpoint() for _ in ensemble if ensemble.between_epochs)


def messages(c, data, checkpoint=None):
    block = Block(PlannedEnsemble("id", data.data_id, None, c, 1, ()), (0,), 0.0)
    return list(train_block(block, data, "cpu", checkpoint, Spacing(0), 1e9))


@pytest.mark.filterwarnings("ignore:Python notes")
@pytest.mark.parametrize(
    "habit", [own_generators, attributes, buffers, containers, globals_and_classes, closure()]
)
def test_with_other_state_it_starts_again_to_the_same_results(habit):
    c = own(lambda: Remembering(habit), epochs=3, momentum=0.5)
    data = noise(c, 20, SHAPE)
    first = messages(c, data)
    assert not any(message.checkpoint for message in first)
    assert "gets no checkpoints, since training changes" in first[1].warning
    assert first[-1].results.members[0]["state"] == "done"
    random.seed(), np.random.seed()  # As in another process.
    assert messages(c, data)[-1].results.tables == first[-1].results.tables


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda net, x: net.python.random(), "in Remembering.python"),
        (lambda net, x: net.numpy.random(), "in Remembering.numpy"),
        (lambda net, x: net.legacy.rand(), "in Remembering.legacy"),
        (lambda net, x: torch.rand((), generator=net.torch), "in Remembering.torch"),
        (lambda net, x: next(net.ticks), "in Remembering.ticks"),
        (lambda net, x: setattr(net, "steps", 1), "in Remembering.steps"),
        (lambda net, x: setattr(net, "made", Schedule()), "in Remembering.made"),
        (lambda net, x: setattr(net.schedule, "steps", 1), "in Remembering.schedule"),
        (lambda net, x: setattr(net.head.bias, "steps", 1), "in Linear._parameters"),
        (lambda net, x: setattr(type(net), "everywhere", 1), "in the class Remembering"),
        (lambda net, x: net.recent.append(1), "in Remembering.recent"),
        (lambda net, x: net.tally.update("a"), "in Remembering.tally"),
        (lambda net, x: net.array.fill(1), "in Remembering.array"),
        (lambda net, x: net.constants["rows"][0].add_(1), "in Remembering.constants"),
        (global_alone, "in Remembering.habit"),
        (view, "in Remembering._buffers"),
        (lambda net, x: setattr(net, "rest", (i for i in "ab")), "tell if Remembering.rest"),
    ],
)
def test_each_kind_of_other_state_is_noticed_and_named(change, named):
    c = own(lambda: Remembering(lambda net, x: [change(net, x), 1][1]))
    with pytest.raises(Unsaveable, match=named):
        first_checkpoint(c, noise(c, 8, SHAPE))


def test_a_checkpoint_that_does_not_fit_counts_as_none():
    c = own(lambda: Remembering(tensors))
    data = noise(c, 20, SHAPE)
    half_fitting = torch.load(io.BytesIO(first_checkpoint(c, data)))
    torch.save(half_fitting | {"recorders": []}, half := io.BytesIO())
    torch.save({"epoch": Schedule()}, unsafe := io.BytesIO())
    other = first_checkpoint(own(lambda: nn.Sequential(nn.Flatten(), nn.Linear(16, 3))), data)
    expected = messages(c, data)[-1].results.tables
    for checkpoint in (other, half.getvalue(), unsafe.getvalue(), b"rubbish"):
        sent = messages(c, data, checkpoint)
        assert "doesn't fit" in sent[1].warning
        assert all(sent[-1].results.tables[name].equals(expected[name]) for name in expected)
