"""The benchmark's peers, arithmetic and outputs. No test depends on how long it takes."""

import dataclasses
import itertools
import json

import numpy as np
import pytest
import torch

import standin
from helpers import call
from pcbias._bench import compare, floor, scaling, sides
from pcbias._bench.cases import CASES, Case
from pcbias._bench.clock import Clock
from pcbias._conditions.condition import Condition
from pcbias._store.schemas import to_array
from pcbias._training import record
from reference import trainer_for

TINY = Case("Tiny", Condition.of(width=4, epochs=4), 3, target=1, examples=400, shape=(1, 3, 3))


def test_the_peers_train_the_same_networks():
    """A full batch has no order, so they must agree."""
    c = Condition.of(model="mlp", width=8, lr=0.5, momentum=0.5, epochs=5, batch_size=50)
    loop, vmap = (
        run(c, TINY.noise(50), 2, "cpu", Clock("cpu")) for run in (sides.loop, sides.vmap)
    )
    assert all(torch.equal(torch.stack(loop[i::10]), both) for i, both in enumerate(vmap))
    assert not torch.equal(vmap[0], vmap[-2])


def test_on_a_gpu_the_peers_keep_pytorchs_defaults(monkeypatch):
    seen, cudnn = [], torch.backends.cudnn

    def noting(run):
        def noted(*arguments):
            run(*arguments)
            seen.append((torch.backends.cuda.matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark))

        return noted

    for name, run in {"ours": sides.ours, "loop": sides.loop, "vmap": sides.loop}.items():
        monkeypatch.setattr(sides, name, noting(run))
    monkeypatch.setattr(compare, "floor", lambda _: floor.Floor(0.5, "arithmetic", 1, 1))
    with standin.card():
        compare.compare(dataclasses.replace(TINY, examples=200, device="cuda"), repeats=1)
    assert seen[-3:] == [(False, False, True), (False, True, False), (False, True, False)]


def test_a_share_is_scaled_up_and_building_is_not(monkeypatch):
    def costing(train):
        def run(c, data, members, device, clock):
            work = members * c.epochs * len(data.y_train) / 400
            clock.seconds = {"build": 4 * members, "train": train * work, "record": 2 * work}

        return run

    for name, train in {"ours": 1, "loop": 17, "vmap": 9}.items():
        monkeypatch.setattr(sides, name, costing(train))
    monkeypatch.setattr(compare, "floor", lambda _: floor.Floor(0.5, "arithmetic", 1, 1))
    found = compare.compare(dataclasses.replace(TINY, members=30, peer_share=0.2), repeats=1)
    assert found.recording == compare.Speeds(1 / 4, 1 / 20, 1 / 12, ratio=3)
    assert found.training.ratio == 5 and found.over_floor == 8


def test_the_floor_counts_a_steps_work(monkeypatch):
    monkeypatch.setattr(floor, "_bandwidth", lambda *_: 1e10)
    monkeypatch.setattr(floor, "_arithmetic", lambda *_: 1e11)
    two_classes, stvgg = floor.floor(CASES[2]), floor.floor(CASES[9])
    assert (two_classes.bound, stvgg.bound) == ("bandwidth", "arithmetic")
    assert two_classes.seconds == pytest.approx(
        (100 * (2 * 25.2e6 - 4.2e6) + 10_000 * 3072 + 6000 * 12_288) / 1e10, rel=0.01
    )
    assert stvgg.seconds == pytest.approx((100 * 27e9 + 12_000 * 9e7) / 1e11, rel=0.03)


def test_the_command_writes_a_table_json_and_a_plot(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(floor, "_arithmetic", lambda *_: 1e11)
    monkeypatch.setattr("pcbias._cli.bench.CASES", [TINY, *CASES])
    out = tmp_path / "new" / "bench.json"
    status, text, _ = call(capsys, "bench", "--case", "tiny", "--repeats", 1, "--out", out)
    assert status == 0 and "Tiny" in text and "st-VGG" not in text
    (case,) = json.loads(out.read_text())["cases"]
    assert case["case"]["examples"] == 400 and case["training"]["vmap"] > 0
    assert out.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"), [(["--case", "resnet"], "digits"), (["--out", "."], "JSON file")]
)
def test_bad_options_are_refused_before_any_timing(capsys, options, message):
    status, text, errors = call(capsys, "bench", *options)
    assert status == 2 and message in errors and not text


def test_scaling_changes_one_size_at_a_time(monkeypatch):
    monkeypatch.setattr(scaling, "_peaks", lambda cases: [scaling._peak_bytes(c, 1) for c in cases])
    _, *points = scaling.scaling(TINY, repeats=1)
    sizes = [(point.examples, point.epochs, point.members) for point in points]
    assert sizes == [(4000, 4, 2), (400, 40, 2), (400, 4, 20)] and points[0].peak_bytes > 1e7


def test_scaling_cancels_a_machine_that_slows_down(monkeypatch):
    slowness = itertools.count(10)

    def seconds(case):
        return next(slowness) * case.examples * case.condition.epochs**2 * case.members**0.5

    monkeypatch.setattr(scaling, "_seconds", seconds)
    monkeypatch.setattr(scaling, "_peaks", lambda cases: [0] * len(cases))
    ratios = [point.ratio for point in scaling.scaling(TINY, repeats=3)]
    assert ratios == pytest.approx([1, 10, 100, 10**0.5])


def test_verdicts_are_kept_as_bits_and_unpacked_a_few_members_at_a_time(monkeypatch):
    ensemble = trainer_for(TINY.condition, TINY.noise(403), range(5))
    list(ensemble)
    assert ensemble._recorders["train"].state()[0].nbytes == 5 * 5 * 51
    whole = ensemble.results().tables
    monkeypatch.setattr(record, "_UNPACKED", 2 * 5 * 403)
    assert all(table.equals(whole[name]) for name, table in ensemble.results().tables.items())
    correct = to_array(whole["predictions"]["correct"][:25])
    np.testing.assert_array_equal(correct.mean(1), whole["curves"]["accuracy"][:25])
