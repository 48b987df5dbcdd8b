"""A user's sampler, `prune` and `curriculum`: against plain loops, and on planted wrong labels."""

import runpy

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn import functional

import pcbias
import standin
from helpers import ROOT, blank_figures, quickly, run
from pcbias._data.prepare import Preparer
from pcbias._sweep.sweep import plan_of
from pcbias._training.samplers import Examples, order_for
from pcbias._training.seeds import Seeds
from pcbias.analysis import Interval, loc_between_halves
from reference import final_logits, resumed, trainer_for

typical_first = runpy.run_path(str(ROOT / "examples" / "own_sampler.py"))["typical_first"]
RNG = np.random.default_rng(0)
LABELS = np.repeat([0, 1, 2], [30, 20, 10])
X = RNG.normal(size=(60, 6)) * np.arange(1, 7) + 2 * np.eye(6)[LABELS]
DATA = pcbias.Data((X, LABELS), test=(X[::5] + 1, LABELS[::5]))
SCORES = pd.DataFrame({"name": [f"train/{i}" for i in range(60)], "s": RNG.permutation(60)})
TINY = {"dataset": DATA, "width": 4, "lr": 0.05, "batch_size": 6, "members": 4}


def planned(**settings):
    grid = pcbias.Grid(**TINY | {"precision": "float64"} | settings)
    plan = plan_of(pcbias.Sweep("s", quick=grid), "quick", {})
    c = plan.ensembles[0].condition
    return c, Preparer(*plan.datasets.values()).prepare(c)


def loop(c, data, member, rows_of):
    """SGD on `rows_of(epoch, rng)`, with a short last batch filled from the epoch's start."""
    seeds, epoch, left = Seeds.of(c, data.data_id, member), 0, c.steps
    network = c.part("model").build(c, data.shape, data.classes, seeds.initialisation())
    optimiser = torch.optim.SGD(network.parameters(), c.lr)
    x, y = torch.tensor(data.x_train), torch.tensor(data.y_train)
    while left:
        rows = list(rows_of(epoch := epoch + 1, seeds.sampling(epoch)))
        for batch in np.reshape(rows + rows[: -len(rows) % 6], (-1, 6))[:left]:
            optimiser.zero_grad()
            functional.cross_entropy(network(x[batch]), y[batch]).backward()
            optimiser.step()
            left -= 1
    return network(x).detach()


def own_network(shape, classes):
    return torch.nn.Sequential(torch.nn.Linear(*shape, 5), torch.nn.Tanh(), torch.nn.Linear(5, 3))


@pytest.mark.parametrize(("model", "steps"), [("linear", 105), ("mlp", 23), (own_network, 23)])
def test_the_example_equals_a_plain_loop_and_resumes_exactly(model, steps):
    c, data = planned(sampler=typical_first(pcs=2), model=model, steps=steps)
    x = data.x_train - data.x_train.mean(axis=0)
    top = np.linalg.svd(x)[2][:2]
    rows = np.argsort(-((x @ top.T) ** 2).sum(axis=1) / (x**2).sum(axis=1))
    members = [1] if callable(model) else [0, 1]
    found = final_logits(trainer_for(c, data, members), data)
    expected = loop(c, data, 1, lambda epoch, rng: rng.permutation(rows[: 15 * epoch]))
    torch.testing.assert_close(found[-1], expected)
    assert torch.equal(final_logits(resumed(c, data, members), data), found)


def of_each_class(share, end):
    ordered = SCORES.assign(label=LABELS).sort_values("s", ascending=end == "low")
    by_class = ordered.groupby("label")
    return sorted(i for _, own in by_class for i in own.index[: round(share * len(own))])


def test_pruning_equals_a_plain_loop_on_what_is_left():
    c, data = planned(sampler=pcbias.prune(SCORES, by="s", drop="low", share=0.3), steps=101)
    kept = np.array(of_each_class(0.7, "high"))
    expected = loop(c, data, 1, lambda _, rng: kept[rng.permutation(42)])
    torch.testing.assert_close(final_logits(resumed(c, data, [0, 1]), data)[1], expected)


def test_random_pruning_keeps_the_class_shares_and_is_each_members_own():
    c, data = planned(sampler=pcbias.prune(SCORES, by="s", drop="random", share=0.3))
    seen = order_for(Examples.of(c, data)).seen([Seeds(1, 0), Seeds(1, 1)])
    assert [np.bincount(LABELS[own]).tolist() for own in seen] == [[21, 14, 7]] * 2
    assert (seen[0] != seen[1]).any()


def test_a_curriculum_admits_each_class_from_one_end():
    c, data = planned(sampler=pcbias.curriculum(SCORES, by="s", first="high"), steps=80)
    order = order_for(Examples.of(c, data))
    for epoch, share in enumerate([0.2, 0.4, 0.6, 0.8, 1, 1, 1, 1], 1):
        rows, times = np.unique(order.rows(Seeds(1, 0), epoch), return_counts=True)
        assert rows.tolist() == of_each_class(share, "high")
        assert times.sum() == 60 and np.ptp(times) <= 1


@pytest.mark.parametrize(
    "part",
    [
        typical_first,
        pcbias.prune(SCORES, by="s", drop="random", share=0.2),
        pcbias.curriculum(SCORES, by="s", first="low"),
    ],
    ids=["own", "prune", "curriculum"],
)
def test_on_a_card(part):
    c, data = planned(sampler=part, steps=27)
    expected = final_logits(trainer_for(c, data, [0, 1]), data)
    with standin.card():
        found = final_logits(resumed(c, data, [0, 1], "cuda"), data, "cuda")
    torch.testing.assert_close(found, expected)


def test_examples_that_are_left_out_are_never_mixed_with_seen_ones(tmp_path):
    kept = of_each_class(0.5, "high")
    own = pcbias.sampler(lambda train: lambda epoch, rng: rng.permutation(kept))
    samplers = [None, own, pruned := pcbias.prune(SCORES, by="s", drop="low", share=0.5)]
    grid = pcbias.Grid(**TINY | {"members": 6}, sampler=samplers, steps=60)
    results = quickly(pcbias.Sweep("s", quick=grid), tmp_path)

    def table(name, part, **where):
        return results.table(name, sampler=part, split="train", **where)

    def scores(part):
        return table("accessibility", part).accessibility.to_numpy().reshape(6, 60)

    for part in (own, pruned):
        assert np.flatnonzero(~np.isnan(scores(part)).all(axis=0)).tolist() == kept
        answers = table("predictions", part, epoch=12).query("example in @kept")
        assert table("curves", part, epoch=12).accuracy.mean() == pytest.approx(
            answers.correct.mean()
        )
        assert table("loc", part).r.item() == pytest.approx(
            loc_between_halves(scores(part)[:, kept]).r
        )
        expected = np.corrcoef(*(scores(each)[:, kept].mean(axis=0) for each in (None, part)))
        assert results.compare({"sampler": None}, {"sampler": part}).r == pytest.approx(
            expected[0, 1]
        )
    assert results.table("curves").groupby("condition").step.max().tolist() == [60] * 3


def test_an_id_follows_the_ranking_and_each_parameter(tmp_path):
    def trained(scores, **more):
        part = pcbias.prune(scores, **{"by": "s", "drop": "low", "share": 0.5} | more)
        grid = pcbias.Grid(**TINY, epochs=1, sampler=[None, part])
        _, blocks = run(tmp_path, pcbias.Sweep("s", quick=grid))
        return sorted(b.ensemble.condition.settings().get("prune.share", 0) for b in blocks)

    assert trained(SCORES) == [0, 0.5]
    assert trained(SCORES.assign(s=SCORES.s**2, other=1)[::-1], share=[0.5, 0.6]) == [0.6]
    assert trained(SCORES.assign(s=-SCORES.s)) == [0.5]


def test_an_edit_retrains_its_conditions_and_no_others(tmp_path):
    def trained(size, **parameters):
        @pcbias.sampler
        def some(train, *, first=0):
            return lambda epoch, rng: first + rng.permutation(size)

        grid = pcbias.Grid(**TINY, epochs=1, sampler=[None, some(**parameters)])
        _, blocks = run(tmp_path, pcbias.Sweep("s", quick=grid))
        return sorted(b.ensemble.condition.settings().get("some.first", -1) for b in blocks)

    assert trained(30) == [-1, 0]
    assert trained(30, first=[0, 5]) == [5]
    assert trained(40) == [0]


def misspelt(train):
    return lambda epoch, rng: rng.permutation(len(train.lables) if epoch == 3 else 60)


def counting(train):
    rng = np.random.default_rng(0)
    return lambda *_: rng.permutation(60)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (misspelt, r"misspelt\(\) failed in <lambda> \(.*test_own_samplers.py, line \d+"),
        (counting, "other rows each time"),
        (lambda train: np.arange(5), r"must return a function of \(epoch, rng\)"),
        (lambda train: lambda epoch, rng: [60], "the training split has 0 to 59"),
        (lambda train: lambda epoch, rng: train.labels > 0, "row numbers.*gave bool"),
        (lambda train: lambda epoch, rng: np.flatnonzero(rng.random(60) < 0.5), "only the epoch"),
    ],
)
def test_a_faulty_one_is_refused_before_any_training(function, message, tmp_path):
    grid = pcbias.Grid(**TINY, sampler=[None, pcbias.sampler(function)])
    with pytest.raises(pcbias.InputError, match=message):
        quickly(pcbias.Sweep("s", quick=grid), tmp_path)
    assert not (tmp_path / "members").exists()


@pytest.mark.parametrize(
    ("scores", "options", "settings", "message"),
    [
        (SCORES[1:], {}, {}, "no s for 1 of the 60 training examples.*'train/0'"),
        (SCORES, {"by": "z"}, {}, "Unknown column of numbers in the scores 'z'"),
        (SCORES, {"drop": "easy"}, {}, "Unknown prune.drop 'easy'"),
        (SCORES, {"share": 30}, {}, "prune.share must be a number above 0 and below 1"),
        (pd.concat([SCORES, SCORES]), {}, {}, "several rows named 'train/0'"),
        (SCORES.assign(condition=LABELS), {}, {}, "scores are of 3 conditions"),
        (SCORES.s, {}, {}, "a table with the column `name`"),
        (SCORES, {}, {"holdout": 0.5}, "holdout and sampler both choose"),
        (None, {"by": "el2n"}, {}, "add None to the grid's samplers"),
        (None, {}, {}, "Unknown score 's'"),
    ],
)
def test_bad_scores_are_named(scores, options, settings, message, tmp_path):
    with pytest.raises(pcbias.InputError, match=message):
        part = pcbias.prune(scores, **{"by": "s", "drop": "low", "share": 0.5} | options)
        quickly(pcbias.Sweep("s", quick=pcbias.Grid(**TINY, sampler=part, **settings)), tmp_path)
    assert not (tmp_path / "members").exists()


def test_pruning_planted_wrong_labels_raises_test_accuracy_and_random_pruning_does_not(
    tmp_path, monkeypatch
):
    rng = np.random.default_rng(0)
    y = np.arange(1200) % 2
    x = rng.normal(size=(1200, 60)) + 3 * (y[:, None] - 0.5) * (np.arange(60) < 4) / 2
    wrong = np.arange(200) < 40
    data = pcbias.Data((x[:200], y[:200] ^ wrong), test=(x[200:], y[200:]))
    truth = pd.DataFrame({"name": [f"train/{i}" for i in range(200)], "wrong": wrong})
    samplers = [
        None,
        pcbias.prune(truth, by="wrong", drop=["high", "random"], share=0.2),
        pcbias.prune(by="aum", drop=["low", "random"], share=0.2),  # From the run's own scores.
    ]
    grid = pcbias.Grid(
        dataset=data,
        model="mlp",
        width=16,
        lr=0.1,
        batch_size=20,
        steps=200,
        members=10,
        sampler=samplers,
    )
    sweep = pcbias.Sweep("s", quick=grid, analysis="pruning")
    blank_figures(monkeypatch)
    results = quickly(sweep, tmp_path)

    def final(**where):
        return results.table("curves", split="test", step=200, **where).accuracy

    def gain(by, drop):
        return Interval.difference(
            final(**{"prune.by": by, "prune.drop": drop}), final(sampler=None)
        )

    assert gain("wrong", "high").low > 0.05 and gain("aum", "low").low > 0
    assert gain("wrong", "random").low < 0 and gain("aum", "random").low < 0
    assert results.table("claims").verdict.tolist() == ["reproduced"] * 2

    own = results.scores().query(
        "condition == @results.table('conditions', sampler=None).condition[0]"
    )
    grid = {"sampler": [None, pcbias.prune(own, by="aum", drop="low", share=0.2)]}
    assert run(tmp_path, sweep, **grid)[1] == []  # The run took the very scores that a user gets.


@pytest.mark.parametrize(
    ("sampler", "steps", "seen"),
    [
        (pcbias.prune(SCORES, by="s", drop="low", share=0.2), 3, 18),
        (pcbias.prune(SCORES, by="s", drop="low", share=0.2), 9, 48),
        (pcbias.curriculum(SCORES, by="s", first="low"), 11, range(12, 19)),
        (pcbias.curriculum(SCORES, by="s", first="low"), 20, 60),
    ],
)
def test_rows_that_the_last_step_comes_before_are_unseen(sampler, steps, seen):
    c, data = planned(sampler=sampler, steps=steps)
    found = order_for(Examples.of(c, data)).seen([Seeds(0, 0)]).sum()
    assert found in np.ravel(seen)


def test_a_twin_that_diverges_costs_only_the_conditions_that_need_it(tmp_path):
    samplers = [None, pcbias.prune(by="aum", drop="low", share=0.2)]
    grid = pcbias.Grid(**TINY | {"lr": [0.05, 1e20]}, epochs=2, sampler=samplers)
    with pytest.warns(UserWarning, match="need its scores are left out"):
        found = quickly(pcbias.Sweep("s", quick=grid), tmp_path).table("counts")
    assert sorted(zip(found.lr, found.members, strict=True)) == [(0.05, 4), (0.05, 4), (1e20, 0)]


def test_members_that_only_training_shows_to_be_the_same_count_once(tmp_path):
    plain = pcbias.optimizer(lambda network, lr: torch.optim.SGD(network.parameters(), lr))
    grid = pcbias.Grid(**TINY | {"batch_size": 60}, epochs=2, vary="order", optimizer=plain)
    (row,) = quickly(pcbias.Sweep("s", quick=grid), tmp_path).table("counts").itertuples()
    assert (row.members, row.repeated) == (1, 3)
