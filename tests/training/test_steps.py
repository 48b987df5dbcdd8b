"""`steps` in place of `epochs`."""

import contextlib

import numpy as np
import pytest
import torch

import standin
from helpers import quickly, read
from pcbias import Grid, InputError, Sweep
from pcbias._conditions.condition import Condition
from pcbias._sweep.sweep import plan_of
from reference import final_logits, noise, plain_loop, resumed

SMALL = {"width": 5, "lr": 0.01, "batch_size": 3, "precision": "float64"}
COSINE = {"schedule": "cosine", "warmup": 2}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("settings", "ends"),
    [
        ({"steps": 103}, [*range(0, 99, 7), 103]),  # Fused, on a CPU.
        ({"steps": 17, "model": "mlp", "flip": True, **COSINE}, [0, 7, 14, 17]),
        ({"steps": 3, "momentum": 0.5, **COSINE}, [0, 3]),
        ({"steps": 2, "batch_size": 50}, [0, 1, 2]),
    ],
)
def test_it_stops_where_a_plain_loop_does(settings, ends, device):
    c = Condition.of(**SMALL | settings)
    data = noise(c, shape=(1, 3, 3))
    expected = plain_loop(c, data, 1)
    with standin.card() if device == "cuda" else contextlib.nullcontext():
        ensemble = resumed(c, data, [0, 1], device)
        found = final_logits(ensemble, data, device)
        curves = ensemble.results().tables["curves"].to_pandas()
    torch.testing.assert_close(found[1], expected[-1])
    own = curves.query("member == 1 and split == 'train'")
    assert own.step.tolist() == ends
    np.testing.assert_allclose(own.accuracy, (expected.argmax(2).numpy() == data.y_train).mean(1))


def test_a_classifier_of_2000_steps_has_an_id_of_its_own():
    """Deep LDA's ids leave out its default of 2,000."""
    lengths = {}, {"steps": 2000}, {"steps": 10}, {"epochs": 2000}
    assert len({Condition.of(**each).identity("ab") for each in lengths}) == 4
    assert len({Condition.of(**each).entropy("ab") for each in lengths}) == 1
    assert Condition.of(model="diagonal").steps == 2000
    assert "steps" not in Condition.of(model="diagonal", steps=2000).changed()


def test_one_replaces_the_other_except_in_deep_lda():
    def lengths(sweep, **given):
        found = (each.condition.settings() for each in plan_of(sweep, "quick", given).ensembles)
        return [(each.get("epochs"), each.get("steps")) for each in found]

    sweep = Sweep("s", quick=[Grid(epochs=3), Grid(steps=7), Grid(model="diagonal", steps=9)])
    assert lengths(sweep, epochs=4) == [(4, None), (None, 9)]
    assert lengths(sweep, steps=5) == [(None, 5), (None, 5)]
    with pytest.raises(InputError, match="epochs and steps say the same thing"):
        lengths(Sweep("s", quick=Grid(epochs=3, steps=7)))
    with pytest.raises(InputError, match="steps must be a whole number, 1 or more"):
        Grid(steps=0)


def test_conditions_of_unequal_epochs_are_compared(tmp_path):
    grid = Grid(width=8, lr=0.05, batch_size=[100, 400], steps=50, members=4)
    results = quickly(Sweep("s", quick=grid), tmp_path)
    last = results.table("consistency").groupby("batch_size")[["epoch", "step"]].max()
    assert last.to_numpy().tolist() == [[4, 50], [13, 50]]
    assert results.table("effects").axis.tolist() == ["batch_size"]
    assert read(tmp_path, "conditions").epochs.isna().all()
