"""Training follows the sampler, so a new one needs no other change."""

import dataclasses

import numpy as np
import pytest
import torch

from pcbias._families import trainer_for
from pcbias._spec.settings import Condition
from pcbias._training.samplers import Sampler
from reference import final_logits, noise, plain_loop


class FirstRows(Sampler):
    size = 12

    def rows(self, seeds, epoch):
        return seeds.order(epoch, self.size)


@pytest.mark.parametrize("settings", [{"batch_size": 5, "flip": True}, {"batch_size": 20}])
def test_a_sampler_of_some_rows_trains_as_a_loop_over_those_rows_does(settings, monkeypatch):
    monkeypatch.setattr("pcbias._training.ensemble.sampler_for", lambda *_: FirstRows())
    c = Condition.of(
        width=4, epochs=3, lr=0.01, lr_decay=2, lr_decay_every=2, precision="float64", **settings
    )
    data = noise(c)
    few = dataclasses.replace(data, x_train=data.x_train[:12], y_train=data.y_train[:12])
    ensemble = trainer_for(c, data, [0, 1])
    torch.testing.assert_close(final_logits(ensemble, few)[1], plain_loop(c, few, 1)[-1])
    steps = ensemble.results().tables["curves"]["step"]
    assert np.max(steps) == 3 * -(-12 // c.batch_size)
