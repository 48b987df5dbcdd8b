"""Training follows the sampler, so a new one needs no other change."""

import dataclasses

import numpy as np
import pytest
import torch

from pcbias._conditions.condition import Condition
from pcbias._training.samplers import Examples, Order, order_for
from pcbias._training.samplers.holdout import members_to_cover
from pcbias._training.seeds import Seeds
from reference import final_logits, noise, plain_loop, trainer_for


class FirstRows(Order):
    size = 12

    def rows(self, seeds, epoch):
        return seeds.order(epoch, self.size)


@pytest.mark.parametrize("settings", [{"batch_size": 5, "flip": True}, {"batch_size": 20}])
def test_a_sampler_of_some_rows_trains_as_a_loop_over_those_rows_does(settings, monkeypatch):
    monkeypatch.setattr("pcbias._training.ensemble.order_for", lambda *_: FirstRows())
    c = Condition.of(
        width=4, epochs=3, lr=0.01, lr_decay=2, lr_decay_every=2, precision="float64", **settings
    )
    data = noise(c)
    few = dataclasses.replace(data, x_train=data.x_train[:12], y_train=data.y_train[:12])
    ensemble = trainer_for(c, data, [0, 1])
    torch.testing.assert_close(final_logits(ensemble, few)[1], plain_loop(c, few, 1)[-1])
    steps = ensemble.results().tables["curves"]["step"]
    assert np.max(steps) == 3 * -(-12 // c.batch_size)


@pytest.mark.parametrize("holdout", [0.01, 0.3, 0.5, 0.9])
@pytest.mark.parametrize("inputs", [2, 3, 40, 101])
def test_a_few_members_both_see_and_hold_out_every_input_with_all_its_copies(holdout, inputs):
    c, copies = Condition.of(holdout=holdout), np.minimum(np.arange(101), inputs - 1)
    sampler = order_for(Examples(c, np.zeros(101, int), copies))
    seeds = [Seeds(1, member) for member in range(members_to_cover(c.holdout, 101))]
    seen = sampler.seen(seeds)
    assert seen.any(axis=0).all() and not seen.all(axis=0).any()
    assert (seen == seen[:, copies]).all()
    for own, each in zip(seen, seeds, strict=True):
        rows = sampler.rows(each, 3)
        assert len(rows) == 101 - round(101 * holdout) and own[rows].all()
        assert len(set(rows)) == min(len(rows), own.sum())
        assert inputs < 101 or len(rows) == own.sum()


def test_without_copies_the_shares_are_those_of_release_0_2():
    found = [
        order_for(Examples(Condition.of(holdout=holdout), np.zeros(10, int)))
        .rows(Seeds(1, 7), 2)
        .tolist()
        for holdout in (0.3, 0.7)
    ]
    assert found == [[8, 3, 2, 7, 1, 9, 5], [6, 4, 0]]


@pytest.mark.parametrize("holdout", [0, 0.3])
@pytest.mark.parametrize(
    ("sizes", "power"), [([120, 100, 80], 0), ([80, 14, 6], 0.5), ([50, 44, 6], 0.5)]
)
def test_balanced_epochs_even_the_classes_and_reach_all_of_a_members_rows(holdout, sizes, power):
    labels, seeds = np.repeat([0, 1, 3], sizes), Seeds(1, 0)
    sampler = order_for(Examples(Condition.of(holdout=holdout, balance=True), labels))
    epochs = np.array([sampler.rows(seeds, epoch) for epoch in range(30)])
    own = np.flatnonzero(sampler.seen([seeds])) if holdout else np.arange(len(labels))
    shares = np.bincount(labels[own])[[0, 1, 3]] ** power
    for rows in epochs:
        drawn = np.bincount(labels[rows])[[0, 1, 3]]
        np.testing.assert_allclose(drawn, len(rows) * shares / shares.sum(), atol=1)
        assert np.ptp(np.unique(rows[labels[rows] == 3], return_counts=True)[1]) <= 1
    np.testing.assert_array_equal(np.unique(epochs), own)
