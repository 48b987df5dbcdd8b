"""A user's experiment reaches the report, and stays there for a reader who lacks its code."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import pcbias
from helpers import blank_figures, call, images, quickly, read, run
from pcbias import Data, Grid, InputError, Results, Sweep
from pcbias.analysis import Claim, Interval, Picture, Table, above, below

TOY = images(40, (1, 4, 4))
DATA = Data((TOY.x_train[:, 0], TOY.y_train), test=(TOY.x_test[:, 0], TOY.y_test), name="toy")
GRID = Grid(dataset=DATA, width=[2, 3], seed=[0, 1], epochs=1, members=4)


@pcbias.measurement(every="last")
def planted(snapshot):
    return snapshot.condition.width + snapshot.member / 100


UP = Claim("up", "It <b>rises</b>.", "The rise", Interval.difference, above(0.5))
DOWN = Claim("down", "It falls.", "The rise", Interval.difference, below(0))
NEVER = Claim("never", "Nothing judges this.", "None", Interval.mean, above(0))


def line(ensembles):
    ax = Figure().add_subplot()
    ax.plot([ensemble.condition.width for ensemble in ensembles])
    return ax


@pcbias.experiment(claims=[UP, DOWN, NEVER], measure=[planted])
def whitening(evidence):  # It has a built-in experiment's name.
    """Does <i>width</i> matter?"""
    for narrow, wide in evidence.pairs("width", seed=0):
        values = [ensemble.read("planted", "value") for ensemble in (wide, narrow)]
        yield from (claim.judge([narrow, wide], *values) for claim in (UP, DOWN))
    yield Picture("line", "<script>alert(1)</script>", lambda: line(evidence.ensembles()))
    yield Picture("curves", "One of LOC's figures has this name too.", Figure)
    means = [Interval.mean(each.read("planted", "value")) for each in evidence.ensembles(seed=1)]
    yield Table("means", "Means.", pd.DataFrame({"note": ["<td>", None], "mean": means}))


def test_its_claims_figure_and_table_are_kept_with_the_store(tmp_path, capsys, monkeypatch):
    of_run = quickly(Sweep("mine", quick=GRID, analysis=whitening), tmp_path / "made")
    assert list(of_run.figure("line", seed=1).axes[0].lines[0].get_ydata()) == [2, 3]

    blank_figures(monkeypatch)  # LOC's. The user's are stored by now.
    store = tmp_path / "theirs"
    assert call(capsys, "collect", tmp_path / "made", store)[0] == 0
    status, output, _ = call(capsys, "report", store)
    assert status == 0 and "1 supported, 1 not supported, 1 undecided" in output
    assert "Sweep mine on toy" in output and not re.search("reproduced|Paper", output)
    claims = read(store, "report/claims.parquet").set_index("claim")
    assert list(claims.verdict) == ["reproduced", "not reproduced", "undecided"]
    assert list(claims.conclusion) == ["supported", "not supported", "undecided"]
    assert claims.measured["up"] == pytest.approx(1)
    means = read(store, "report/means.parquet")
    assert (
        list(means["mean"]) == pytest.approx([2.015, 3.015])
        and (means.mean_low < means["mean"]).all()
    )
    page = (store / "report/index.html").read_text()
    assert "Does &lt;i&gt;width" in page and "&lt;script&gt;alert" in page and "&lt;td&gt;" in page
    assert "<b>rises" not in page and "have changed" not in page
    assert ">not supported<" in page and not re.search(r">(Paper|(not )?reproduced)<", page)
    assert "Every condition" in page and len(read(store, "report/findings.parquet"))
    figures = store / "report/figures"
    (users,), (ours,) = figures.glob("mine-*-curves.png"), figures.glob("mine-*-curves+loc.png")
    assert users.read_bytes() != ours.read_bytes() and list(figures.glob("mine-*-loc.pdf"))
    assert {path.suffix for path in (store / "report/figures").glob("mine-*-line.*")} == {
        ".png",
        ".pdf",
        ".csv",
    }
    assert Results(store).figure("line").axes[0].images
    with pytest.raises(InputError, match="finished image"):
        Results(store).figure("line", seed=1)

    run(store, Sweep("other", quick=GRID, measure=[planted], analysis="random_labels"), members=5)
    call(capsys, "report", store)
    assert "have changed since" in (store / "report/index.html").read_text()


def test_a_claim_that_cites_a_paper_is_reproduced(store):
    cited = Claim("c", "It learns.", "Accuracy", Interval.mean, above(-1), paper=0.5)

    def judge(evidence):
        first = evidence.ensembles()[0]
        return cited.judge([first], first.accuracy("train")[:, -1])

    results = quickly(Sweep("s", quick=GRID, analysis=pcbias.experiment(judge)), store)
    assert list(results.table("claims").conclusion) == ["reproduced"]


def test_an_edit_retrains_nothing_and_replaces_the_outputs(tmp_path):
    def version(number):
        return pcbias.experiment(lambda evidence: Table("t", "", [{"number": number}]))

    assert run(tmp_path, Sweep("s", quick=GRID, analysis=version(1)))[1]
    assert not run(tmp_path, Sweep("s", quick=GRID, analysis=version(2)))[1]
    assert list(Results(tmp_path).table("t").number) == [2]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    quickly(Sweep("s", quick=GRID), path := tmp_path_factory.mktemp("faulty"))
    return path


def broken(evidence):
    yield evidence.ensembles()[99]


LINE = broken.__code__.co_firstlineno + 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            broken,
            rf"experiment broken failed in broken .*line {LINE}\): IndexError",
        ),
        (lambda e: None, "gives nothing"),
        (lambda e: [Figure()], "gives a Figure"),
        (lambda e: Picture("../up", "", Figure), "can't name a figure"),
        (lambda e: Picture("p", "", lambda: 3), "needs a Matplotlib Figure"),
        (lambda e: Table("loc", "", []), "can't be named loc"),
        (lambda e: Table("t", "", [{"a": np.ones(2)}]), "numbers, text and intervals"),
        (lambda e: e.pairs("widht"), "Did you mean 'width'"),
        (lambda e: e.ensembles()[0].read("curves", "lost"), "Did you mean 'loss'"),
        (lambda e: e.ensembles()[0].read("curves", "loss", epoch=9), "not every member"),
        (
            lambda e: NEVER.judge(e.ensembles(), e.ensembles()[0].accuracy("test")),
            "one number for each member",
        ),
        (
            lambda e: Claim("c", "", "", np.mean, above(0)).judge(e.ensembles(), [1]),
            "must measure an Interval",
        ),
    ],
)
def test_a_faulty_experiment_is_named(function, message, store):
    with pytest.raises(InputError, match=message):
        quickly(Sweep("s", quick=GRID, analysis=pcbias.experiment(function)), store)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Sweep("s", quick=GRID, analysis=broken), "@pcbias.experiment"),
        (lambda: pcbias.experiment(lambda: None), "one argument"),
        (lambda: pcbias.experiment(claims=["up"])(broken), "must each be"),
        (lambda: Claim("c", "", "", Interval.mean, 0.5), r"above\(x\)"),
        (
            lambda: Sweep("s", quick=GRID, analysis=pcbias.experiment(measure="x")(broken)),
            "Unknown measurement",
        ),
    ],
)
def test_a_bad_declaration_of_an_experiment(make, message):
    with pytest.raises(InputError, match=message):
        make()
