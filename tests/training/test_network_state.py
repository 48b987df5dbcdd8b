"""A user's network resumes to the same results, wherever it keeps what it remembers."""

import collections
import io
import random
import warnings

import numpy as np
import pytest
import torch
from torch import nn

from pcbias._models import trainer_for
from pcbias._run.block import train_block
from pcbias._run.units import Block, PlannedEnsemble, Spacing
from reference import final_logits, noise, own

SHAPE = (1, 4, 4)
CALLS = 0


class Schedule:
    def __init__(self):
        self.steps = 0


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

    def forward(self, x):
        self.last = self.head(x.flatten(1))
        return self.last * (self.habit(self, x) if self.training else 1)


def global_generators(net, x):
    return random.random() + np.random.rand() + torch.rand(())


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


def closure():
    calls = 0

    def habit(net, x):
        nonlocal calls
        calls += 1
        return 1 / calls

    return habit


def first_checkpoint(c, data):
    ensemble = trainer_for(c, data, [0])
    return next(ensemble.checkpoint() for _ in ensemble if ensemble.between_epochs)


def assert_resumes(factory):
    c = own(factory, epochs=3, momentum=0.5)
    data = noise(c, 20, SHAPE)
    expected = final_logits(trainer_for(c, data, [0]), data)
    checkpoint = first_checkpoint(c, data)
    random.seed(), np.random.seed()  # As in another process.
    resumed = trainer_for(c, data, [0])
    resumed.restore(checkpoint)
    again = next(resumed.checkpoint() for _ in resumed if resumed.between_epochs)
    resumed = trainer_for(c, data, [0])
    resumed.restore(again)
    assert torch.equal(final_logits(resumed, data), expected)


@pytest.mark.filterwarnings("ignore:Python notes")
@pytest.mark.parametrize(
    "habit",
    [
        *(global_generators, own_generators, attributes, buffers, containers),
        *(globals_and_classes, closure()),
    ],
)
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
    ],
)
def test_so_do_torchs_layers_with_state_of_their_own(layer):
    assert_resumes(lambda: nn.Sequential(nn.Flatten(1, 2), layer(), nn.Flatten(), nn.LazyLinear(3)))


def messages(c, data, checkpoint=None):
    block = Block(PlannedEnsemble("id", data.data_id, None, c, 1, ()), (0,), 0.0)
    return list(train_block(block, data, "cpu", checkpoint, Spacing(0), 1e9))


def test_a_network_that_cannot_be_saved_trains_without_checkpoints_and_says_so():
    def habit(net, x):
        net.made = Schedule()
        return 1

    c = own(lambda: Remembering(habit))
    sent = messages(c, noise(c, 20, SHAPE))
    assert not any(message.checkpoint for message in sent)
    assert "no checkpoints, since it keeps a Schedule" in sent[1].warning
    assert sent[-1].results.members[0]["state"] == "done"


def test_a_checkpoint_that_does_not_fit_counts_as_none():
    c = own(lambda: Remembering(attributes))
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
