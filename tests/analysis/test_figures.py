"""The figures that take roles, and the ranking: what is drawn must be what the tables say."""

import numpy as np
import pytest
from matplotlib.colors import to_hex

from helpers import quickly
from pcbias import Data, Grid, InputError, Results, Sweep
from pcbias.analysis._figures import facets
from pcbias.analysis._figures.style import RAW, WHITENED

SMALL = {"dataset": Data("digits", subsample=300), "width": 8, "epochs": 4, "batch_size": 30}
MAIN = {"lr": [0.05, 0.1], "seed": 0, "dataset": "digits"}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    path, both = tmp_path_factory.mktemp("figures"), ["none", "zca"]
    grid = Grid(**SMALL, whiten=both, depth=[1, 2], lr=[1e-7, 0.05, 0.1], members=4)
    quickly(Sweep("main", quick=grid), path)
    other = SMALL | {"dataset": Data("digits", subsample=200, name="fewer")}
    quickly(Sweep("other", quick=Grid(**other, lr=0.1, members=6)), path)
    return Results(path)


def lines(ax):
    """By the ids of their conditions."""
    return {line.get_label(): line for line in ax.lines if line.get_label()[0] != "_"}


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def title(figure):
    return figure.get_suptitle().replace("\n", " ")


def rising(rows):
    return rows[rows.accuracy > rows.accuracy.cummax().shift(fill_value=-1)]


def test_each_condition_is_its_own_curve_in_its_panel_colour_and_marker(results):
    figure = results.figure("consistency", hue="whiten", col="lr", **MAIN)
    assert [ax.get_title() for ax in figure.axes] == ["lr=0.05", "lr=0.1"]
    assert legend(figure) == ["whiten=none", "whiten=zca", "depth=1", "depth=2"]
    assert "4 networks each, 95% intervals" in title(figure)
    for ax, lr in zip(figure.axes, MAIN["lr"], strict=True):
        table, drawn = results.table("consistency", **MAIN | {"lr": lr}), lines(ax)
        assert drawn.keys() == set(table.condition)
        (bands,) = ax.collections
        for (id, line), band in zip(drawn.items(), bands.get_paths(), strict=True):
            rows = rising(table[table.condition == id])
            np.testing.assert_allclose(line.get_xydata(), rows[["accuracy", "kappa"]])
            assert set(band.vertices[:, 1]) == {*rows.kappa_low, *rows.kappa_high}
            assert line.get_color() == (RAW if rows.whiten.iloc[0] == "none" else WHITENED)
            assert line.get_marker() == "os"[rows.depth.iloc[0] - 1]


def test_against_a_setting_kappa_is_its_mean_over_the_stated_range(results):
    figure = results.figure("consistency", x="lr", hue="depth", whiten="none", sweep="main")
    low, high = map(float, title(figure).split("accuracies from ")[1][:14].split(" to "))
    assert "Left out: 2 conditions with a shorter range" in title(figure)  # The weak ones.
    for ids, line in lines(figure.axes[0]).items():
        assert to_hex(line.get_color()).upper() not in (RAW, WHITENED)
        for id, drawn in list(zip(ids.split(), line.get_ydata(), strict=True))[1:]:
            rows = rising(results.table("consistency", condition=id))
            assert rows.accuracy.min() < low + 1e-3 and high - 1e-3 < rows.accuracy.max()
            dense = np.interp(np.linspace(low, high, 999), rows.accuracy, rows.kappa)
            assert drawn == pytest.approx(dense.mean(), abs=2e-3)


def test_too_many_for_markers_are_said_to_differ_and_weak_ones_are_crossed(results, monkeypatch):
    monkeypatch.setattr(facets, "_MARKERS", "os")
    figure = results.figure("consistency", x="epoch", hue="whiten", sweep="main")
    (ax,) = figure.axes
    assert len(lines(ax)) == 12 and "of one colour differ in depth and lr" in title(figure)
    assert legend(figure)[-1] == "weak" and sum(line.get_marker() == "x" for line in ax.lines) == 4
    epochs = results.table("consistency", sweep="main").step.unique()[1:] / 10  # Steps an epoch.
    assert epochs[0] < 1
    assert all(line.get_xdata() == pytest.approx(epochs) for line in lines(ax).values())


def test_loc_takes_datasets_from_several_sweeps_at_one_size(results):
    where = {"lr": 0.1, "depth": 2}
    figure = results.figure("loc", x="whiten", col="dataset", **where)
    assert [ax.get_title().split()[0] for ax in figure.axes] == ["digits", "fewer"]
    assert "scaled to 10 a side" in title(figure)
    drawn = [y for ax in figure.axes for line in lines(ax).values() for y in line.get_ydata()]
    np.testing.assert_allclose(drawn, results.table("loc", split="train", **where).r_10)


def test_axes_shows_the_ranked_contrasts_in_order(results):
    rows = results.table("contrasts", sweep="main").dropna(subset="rank").sort_values("rank")
    kappa, loc = results.figure("axes", sweep="main").axes
    assert [text.get_text().split(":")[0] for text in kappa.get_yticklabels()] == list(rows.setting)
    for ax, name in ((kappa, "change_kappa"), (loc, "change_10")):
        drawn = [line.get_xdata() for line in ax.lines if line.get_marker() == "o"]
        np.testing.assert_allclose(drawn, rows[[f"{name}_low", name, f"{name}_high"]])


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("consistency", {"hue": "withen"}, "hue= 'withen'. Did you mean 'whiten'"),
        ("consistency", {"col": ["lr"]}, "Unknown setting for col="),
        ("loc", {"x": "accuracy"}, "Unknown setting for x="),
        ("curves", {"hue": "lr"}, "Only the figures 'consistency' and 'loc' take hue="),
        ("loc", {"col": "condition", "row": "lr"}, "would be 39 panels"),
        ("loc", {"hue": "condition"}, "13 values"),
        ("consistency", {"x": "depth", "lr": 1e-7}, "share too little"),
    ],
)
def test_a_role_that_cannot_be_drawn(results, name, keywords, message):
    with pytest.raises(InputError, match=message):
        results.figure(name, **keywords)
