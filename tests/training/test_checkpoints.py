"""A block that is resumed gives the tables of one that never stopped."""

import pytest

from helpers import images, prepare
from pcbias._conditions.catalogue import built_in
from pcbias._conditions.condition import Condition
from pcbias._store.checkpoints import Checkpoints
from pcbias._store.store import Store
from pcbias._training.kernels import products
from reference import trainer_for


@pytest.mark.parametrize(
    "settings",
    [
        {"widths": "400x400", "bias": True, "weight_decay": 0.01},  # The kernels.
        {"widths": "400x400", "weight_decay": 0.01, "compiler": False},  # BLAS.
        {"width": 8, "bias": True, "optimizer": "adamw", "flip": True, "crop": 1},
        {"model": "stvgg", "optimizer": "adamw", "precision": "bfloat16"},
        {"width": 8, "bias": True, "momentum": 0.9, "lr_decay": 2, "lr_decay_every": 2},
        {"model": "mlp", "width": 8, "momentum": 0.9},
        {"model": "linear-stvgg", "momentum": 0.9},
        {"model": "stvgg"},  # Dropout.
        {"model": "vgg19", "lr": 1e-4, "epochs": 2},  # Batch norm.
    ],
)
def test_resuming_is_bit_identical(settings, monkeypatch):
    monkeypatch.setattr(products, "COMPILER", (settings := dict(settings)).pop("compiler", True))
    c = Condition.of(**{"filter_scale": 1 / 8, "epochs": 3, "batch_size": 6, "lr": 0.01} | settings)
    data, measurements = prepare(images(10, (1, 8, 8)), c, built_in("measurement"))
    members = (3, 4)
    whole, stopped, resumed = (trainer_for(c, data, members, "cpu", measurements) for _ in range(3))
    steps = len(list(whole))
    resumed.restore(next(stopped.checkpoint() for _ in stopped if stopped.between_epochs))
    assert len(list(resumed)) == steps - steps // c.epochs
    expected, found = whole.results().tables, resumed.results().tables
    assert expected and all(found[name].equals(table) for name, table in expected.items())


def test_a_checkpoint_serves_only_its_own_block_and_only_if_whole(tmp_path):
    files = Store(str(tmp_path), create=True).files
    Checkpoints(files).save("ab", (0, 1), ["convergence"], b"state")
    saved = Checkpoints(files)
    assert saved.load("ab", (0, 1), ["convergence"]) == b"state"
    assert saved.load("ab", (0,), ["convergence"]) is saved.load("ab", (0, 1), []) is None
    (path,) = (tmp_path / "checkpoints").iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert saved.load("ab", (0, 1), ["convergence"]) is None
    saved.discard("ab", (0,))
    assert not path.exists()
