"""`Results.inputs` gives what a condition's networks took."""

import numpy as np
import pytest

import pcbias
from helpers import images, quickly, save


@pcbias.transform
def squashed(train, *, gain=2.0):
    return lambda x: np.tanh(gain * x)


def test_a_stored_member_gives_its_stored_answers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("toy.npz", images())
    changes = {
        "whiten": "zca",
        "labels": "shuffled",
        "amplify": "top",
        "transform": squashed(gain=3),
    }
    common = {
        "dataset": "toy.npz",
        "model": "mlp",
        "width": 8,
        "lr": 0.1,
        "epochs": 2,
        "members": 4,
    }
    grids = [pcbias.Grid(**common), pcbias.Grid(**common, **changes)]
    of_run = quickly(pcbias.Sweep("s", quick=grids, measure=["weights"]), tmp_path / "store")
    monkeypatch.chdir(tmp_path / "store")
    opened, (plain, changed) = pcbias.Results("."), of_run.table("conditions").condition

    for results, id, given in (
        (of_run, changed, {}),
        (opened, plain, {}),
        (opened, changed, {"transform": squashed, "data": tmp_path / "toy.npz"}),
    ):
        for split in ("train", "test"):
            x, y = results.inputs(id, split, **given)
            assert x.shape[1:] == (3, 4, 4)
            loss = -results.network(id, 1)(x).log_softmax(1)[range(len(y)), y].mean().item()
            stored = results.table("curves", condition=id, member=1, epoch=2, split=split)
            assert loss == pytest.approx(stored.loss.item(), 1e-5)

    with pytest.raises(pcbias.InputError, match=r"inputs\(\.\.\., transform=squashed\)"):
        opened.inputs(changed, "train")
    with pytest.raises(pcbias.InputError, match="its code or a file that it reads is different"):
        opened.inputs(changed, "train", transform=pcbias.transform(lambda train: np.sin))
    save(tmp_path / "toy.npz", images(seed=1))
    with pytest.raises(pcbias.InputError, match="or it has changed since"):
        opened.inputs(plain, "train")
    (tmp_path / "toy.npz").unlink()
    with pytest.raises(pcbias.InputError, match="isn't where its runs read it"):
        opened.inputs(plain, "train")


@pcbias.transform
def masked(train, *, file="a.npy"):
    mask = np.load(file)
    return lambda x: x * mask


def test_a_transform_is_known_by_the_files_that_it_reads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("toy.npz", images())
    np.save("a.npy", 2)
    np.save("b.npy", 3)
    transforms = [None, masked(file=["a.npy", "b.npy"])]
    grid = pcbias.Grid(dataset="toy.npz", transform=transforms, width=2, epochs=1, members=1)
    raw, doubled, _ = quickly(pcbias.Sweep("s", quick=grid), "store").table("conditions").condition

    results = pcbias.Results("store")
    x, _ = results.inputs(doubled, transform=masked)
    np.testing.assert_array_equal(x, 2 * results.inputs(raw)[0])
    np.save("a.npy", 5)
    with pytest.raises(pcbias.InputError, match="a file that it reads is different"):
        results.inputs(doubled, transform=masked)
