"""The memo saves work, and never changes an answer."""

import os
import shutil
from unittest import mock

import pandas as pd
import pytest

from helpers import blank_figures, call, quickly, sets, snapshot
from pcbias import Grid, Results, Sweep
from pcbias._store.files import Folder
from pcbias._store.store import Store
from pcbias._sweep import statistics
from pcbias.analysis._report.folder import write_report
from pcbias.analysis._tables import remembered

SMALL = {"width": 4, "epochs": 2, "members": 4}
RATES = [(i + 1) / 100 for i in range(12)]


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    quickly(
        Sweep("s", quick=Grid(**SMALL, lr=RATES)),
        path := tmp_path_factory.mktemp("memo"),
        subsample=60,
    )
    for file in path.rglob("*"):  # A file that has just been written isn't remembered.
        os.utime(file, (1e9, 1e9))
    with pytest.MonkeyPatch.context() as patch:
        blank_figures(patch)
        write_report(Store(str(path)))
    shutil.rmtree(path / "report")  # Or its tables would serve.
    return path


@pytest.fixture
def store(reported, tmp_path, monkeypatch):
    blank_figures(monkeypatch)
    return shutil.copytree(reported, tmp_path / "store")


@pytest.fixture
def summarised(monkeypatch):
    spy = mock.Mock(wraps=remembered.summarise)
    for module in (remembered, statistics):
        monkeypatch.setattr(module, "summarise", spy)
    return spy


def answers(store):
    return pd.concat([Results(store).table(name) for name in ("loc", "consistency", "effects")])


@pytest.mark.parametrize(
    "harm", [lambda _: b"", lambda b: b[:-9], lambda b: b[:40] + b"?" + b[41:]]
)
def test_a_damaged_memo_is_as_none(store, harm, summarised):
    expected = answers(store)
    assert not summarised.called
    for path in filter(lambda path: path.is_file(), (store / ".memo").rglob("*")):
        path.write_bytes(harm(path.read_bytes()))
    pd.testing.assert_frame_equal(answers(store), expected)
    assert summarised.call_count == 3 * len(RATES)


def test_reading_writes_nothing(store):
    shutil.rmtree(store / ".memo")
    before = snapshot(store)
    assert len(answers(store)) and snapshot(store) == before


def test_further_members_outdate_what_was_kept(store):
    quickly(Sweep("s", quick=Grid(**SMALL, lr=RATES)), store, subsample=60, members=6, lr=0.01)
    found = answers(store)
    shutil.rmtree(store / ".memo")
    pd.testing.assert_frame_equal(answers(store), found)
    assert set(Results(store).table("loc", lr=0.01).members) == {6}


def test_reading_one_condition_opens_no_file_of_another(reported):
    ids = set(Results(reported).table("conditions").condition)
    with mock.patch.object(Folder, "_open", autospec=True, side_effect=Folder._open) as opened:
        (id,) = set(Results(reported).table("curves", lr=0.03).condition)
    paths = " ".join(each.args[1] for each in opened.call_args_list)
    assert {each for each in ids if each in paths} == {id}


def test_a_run_summarises_its_own_conditions_once_and_answers_first(store, summarised, capsys):
    one = sets(depth=2, whiten="none", labels="real", amplify="none", lr=0.5, **SMALL)
    status, output, errors = call(
        capsys, "run", "loc", "--inline", "--store", store, "--subsample", 60, *one
    )
    assert status == 0, errors
    assert summarised.call_count == 1
    assert output.index("LOC") < output.index("Updating the report") < output.index("Report:")
