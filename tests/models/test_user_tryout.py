"""What is wrong with a user's network is named before anything is trained."""

import dataclasses
import sys

import numpy as np
import pytest
import torch
from torch import nn

import pcbias
from helpers import images, quickly, read, save
from pcbias import Grid, InputError, Sweep
from pcbias._data.dataset import Outline
from pcbias._models import torchvision_models
from pcbias._models.user_tryout import try_network
from reference import own

ROWS = np.random.default_rng(0).normal(size=(3, 16))


class Ending(nn.Linear):
    """A linear classifier whose logits go through `train` or `eval`, as its mode is."""

    def __init__(self, train=None, eval=None, outputs=3):
        super().__init__(16, outputs)
        self.endings = {True: train, False: eval}

    def forward(self, x):
        logits, ending = super().forward(x.flatten(1)), self.endings[self.training]
        return ending(logits) if ending else logits


def tried(*endings, outputs=3, classes=3, **settings):
    c = own(lambda: Ending(*endings, outputs=outputs), **settings)
    return try_network(c, Outline("toy", (1, 4, 4), classes, 16, 5), ROWS)


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (lambda z: z[:, :2], r"logits \[2, 3\] .* not \[2, 2\]"),
        (lambda z: z.T, r"for 2 examples it returns \[3, 2\]"),
        (lambda z: z.argmax(1), "torch.int64"),
        (lambda z: (z[:, :2], z), "In a tuple, they come first"),
        (lambda z: {"a": z, "b": z}, 'dict of a, b. Name its class scores "logits"'),
        (lambda z: z.tolist(), "not a list"),
        (lambda z: z.softmax(1), "returns probabilities"),
        (lambda z: z.log_softmax(1).exp(), "returns probabilities"),
        (lambda z: {"logits": z.sigmoid().clamp(1e-6).squeeze()}, "returns probabilities"),
    ],
)
@pytest.mark.parametrize("mode", ["train", "eval"])
def test_an_output_that_is_not_logits_is_refused_in_either_mode(ending, message, mode):
    with pytest.raises(InputError, match=f"In {mode} mode, .*{message}"):
        tried(*((ending, None) if mode == "train" else (None, ending)))


def test_a_single_output_is_taken_only_as_the_log_odds_of_two_classes():
    assert tried(outputs=1, classes=2) == []
    with pytest.raises(InputError, match="returns probabilities"):
        tried(torch.sigmoid, torch.sigmoid, outputs=1, classes=2)
    for settings in ({"classes": 3}, {"classes": 2, "loss": "squared"}):
        with pytest.raises(InputError, match="must give logits"):
            tried(outputs=1, **settings)
    with pytest.raises(InputError, match=r"In eval mode.*logits \[3, 2\]"):
        tried(None, lambda z: z.argmax(1).float(), outputs=2, classes=2)


@pytest.mark.parametrize(
    ("ending", "loss"),
    [
        (lambda z: z.log_softmax(1), "cross-entropy"),
        (lambda z: 0.5 + z / 100, "cross-entropy"),
        (lambda z: 1 / 3 + 0 * z, "cross-entropy"),
        (lambda z: z.softmax(1), "squared"),
    ],
)
def test_outputs_that_suit_their_loss_pass(ending, loss):
    assert tried(ending, ending, loss=loss) == []


def test_eval_mode_is_tried_without_gradients_as_it_is_run():
    assert tried(None, lambda z: torch.from_numpy(0.5 + z.numpy() / 100)) == []


def test_a_tuple_with_two_candidates_gets_a_warning():
    assert "the first is used" in tried(lambda z: (z, -z))[0]


def test_a_batch_of_one_is_tried_only_if_the_run_will_have_one():
    def ending(z):
        return z.squeeze().log_softmax(1)

    assert tried(ending, batch_size=15) == []
    with pytest.raises(InputError, match=r"batch of one.* in ending .*batch_size"):
        tried(ending, batch_size=1)


@pytest.mark.parametrize("quantised", [False, True])
def test_a_network_is_tried_on_the_rows_that_it_will_get(quantised, tmp_path):
    class Words(nn.Module):
        def __init__(self, shape, classes):
            super().__init__()
            self.bag = nn.EmbeddingBag(50, classes)

        def forward(self, x):
            return self.bag(x.long() - 1)  # Tokens count from 1, so zeros are refused too.

    @pcbias.transform
    def tokens(train):
        return lambda x: 1 + (x > 0)

    x = np.random.default_rng(0).integers(1, 50, size=(60, 6))
    how = {"transform": tokens} if quantised else {"standardise": "none"}
    grid = pcbias.Grid(dataset=pcbias.Data((x, x[:, 0] % 2)), model=Words, members=1, **how)
    found = quickly(pcbias.Sweep("s", quick=grid), tmp_path, epochs=1)
    assert found.table("members").state.item() == "done"


def test_a_fault_in_the_backward_pass_is_found():
    with pytest.raises(InputError, match=r"In train mode.*inplace operation"):
        tried(lambda z: z.exp().add_(1))


def test_a_factory_that_exits_is_named():
    def leaving():
        sys.exit(0)

    with pytest.raises(InputError, match=r"network leaving failed in leaving .*sys.exit\(0\)"):
        try_network(own(leaving), Outline("toy", (1, 4, 4), 3, 16, 5), ROWS)


@pytest.fixture
def small(tmp_path):
    return {"dataset": save(tmp_path / "d.npz", images(12, (1, 4, 4))), "epochs": 1, "members": 4}


def test_a_callable_dataclass_is_a_factory(small, tmp_path):
    @dataclasses.dataclass
    class Wide:
        width: int

        def __call__(self, classes):
            return nn.Sequential(nn.Flatten(), nn.LazyLinear(self.width), nn.LazyLinear(classes))

    quickly(Sweep("s", quick=Grid(model=[Wide(2), Wide(3)], **small)), tmp_path / "s")
    members = read(tmp_path / "s", "members")
    assert members.condition.nunique() == 2 and list(members.state) == ["done"] * 8


def test_penultimate_with_no_dense_layer_is_refused_before_training(small, tmp_path):
    grid = Grid(model=lambda classes: nn.Conv2d(1, classes, 4), **small)
    with pytest.raises(InputError, match=r"no nn.Linear.*penultimate"):
        quickly(Sweep("s", quick=grid, measure="penultimate"), tmp_path / "s")
    assert not list(tmp_path.glob("s/members/*.parquet"))


@pytest.mark.parametrize("name", ["vit_b_16", "vit_b_32", "alexnet"])
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 40, 50)])
def test_torchvisions_networks_get_images_of_a_size_that_they_take(name, shape):
    with torch.device("meta"):  # Shapes alone, so that it costs no arithmetic.
        network = nn.Sequential(*torchvision_models.layers(name, shape, 3))
        assert network(torch.empty(2, *shape)).shape == (2, 3)
