"""What members share under `vary`, and the scale of their start."""

import numpy as np
import pytest
import torch

import pcbias
import standin
from helpers import quickly
from pcbias._conditions.condition import Condition
from pcbias._theory.scales import scales
from pcbias._training.seeds import Seeds
from pcbias._training.steps.fused import FusedLinear
from reference import final_logits, noise, plain_loop, trainer_for

SMALL = {"width": 6, "lr": 0.01, "epochs": 2, "batch_size": 8, "precision": "float64"}


@pytest.mark.parametrize("vary", ["all", "init", "order"])
def test_members_share_what_does_not_vary(vary):
    a, b = (Seeds.of(Condition.of(vary=vary), "data", member) for member in (0, 3))
    assert (a.initialisation().random() == b.initialisation().random()) == (vary == "order")
    for drawn in (
        lambda s: s.order(2, 50),
        lambda s: s.dropout(2),
        lambda s: s.moves(2, 50, True, 2),
    ):
        assert np.array_equal(drawn(a), drawn(b)) == (vary == "init")


@pytest.mark.parametrize("vary", ["init", "order"])
@pytest.mark.parametrize("settings", [{"epochs": 45}, {"model": "mlp", "flip": True}])
def test_the_fast_steps_equal_a_plain_loop(vary, settings):
    c = Condition.of(**SMALL | settings, vary=vary, init_scale=0.5)
    data = noise(c, shape=(1, 4, 4))
    ensemble = trainer_for(c, data, [1, 2])
    assert isinstance(ensemble.learner, FusedLinear) == c.linear
    found = final_logits(ensemble, data)
    torch.testing.assert_close(found[1], plain_loop(c, data, 2)[-1])
    if not c.linear:
        with standin.card():
            on_card = final_logits(trainer_for(c, data, [1, 2], "cuda"), data, "cuda")
        torch.testing.assert_close(on_card, found)


@pytest.mark.parametrize("model", ["mlp", "stvgg"])
def test_init_scale_multiplies_every_weight(model):
    def weights(scale):
        c = Condition.of(model=model, width=5, filter_scale=1 / 32, init_scale=scale)
        return c.part("model").build(c, (1, 16, 16), 3, np.random.default_rng(0)).parameters()

    for scaled, plain in zip(weights(0.3), weights(1), strict=True):
        torch.testing.assert_close(scaled, 0.3 * plain)


def test_the_theory_knows_the_scale():
    scaled, plain = (scales(Condition.of(depth=3, init_scale=s), 20, 4) for s in (2, 1))
    assert scaled.variance == pytest.approx(2**6 * plain.variance)
    assert scaled.gain == pytest.approx(2**4 * plain.gain)


def own_network(shape, classes):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, classes))


def test_a_shared_start_is_equal_and_is_no_repeat(tmp_path):
    data = pcbias.Data("digits", subsample=100)
    grid = pcbias.Grid(dataset=data, model=["mlp", own_network], vary="order", **SMALL, members=4)
    sweep = pcbias.Sweep("s", quick=grid, measure=[pcbias.measurement("weights", every=2)])
    results = quickly(sweep, tmp_path)
    curves = results.table("curves", split="train").groupby(["epoch", "condition"])
    assert curves.loss.nunique().tolist() == [1, 1, 4, 4, 4, 4]
    assert results.table("consistency", step=0).kappa.tolist() == pytest.approx([1, 1])
    assert results.table("counts").repeated.sum() == 0
    assert not results.table("findings").lead.str.contains("share their|repeated").any()
    with pytest.raises(pcbias.InputError, match="every member would be the same network"):
        quickly(sweep, tmp_path, model="mlp", batch_size=100)
