"""The report rebuilds itself, and needs no permission to write in the store."""

import json
import shutil
from unittest import mock

import boto3
import pytest

import pcbias
from helpers import blank_figures, call, fill, read, run, sets, snapshot
from pcbias import Grid, InputError, Results, Sweep
from pcbias._mlflow.live import LiveTracking
from pcbias._mlflow.run_contents import reported_contents
from pcbias._store.store import Store
from pcbias.analysis import Table
from pcbias.analysis._report import folder, page, section
from pcbias.analysis._report.folder import write_report
from pcbias.analysis._tables.declaration import CONDITION, DerivedTable, number
from pcbias.analysis._tables.derived import derived_tables


@pytest.fixture
def store(undisturbed, tmp_path, monkeypatch):
    blank_figures(monkeypatch)
    return shutil.copytree(undisturbed.whole, tmp_path / "store")


def test_the_report_rebuilds_what_it_has_lost_and_leaves_strays_alone(store, monkeypatch):
    (store / "report/figures/.ipynb_checkpoints").mkdir(parents=True)
    mine = "figures/notes.txt", "figures/mine.png", "figures/mine.pdf", "mine.parquet", "mine.html"
    for name in mine:
        (store / "report" / name).write_text("Mine")
    write_report(Store(str(store)))
    whole, loc = snapshot(store / "report"), Results(store).table("loc")
    assert list(whole.values()).count(b"Mine") == len(mine)
    figure = next(store.glob("report/figures/*.png"))
    for name in (figure, "index.html", "loc.parquet", "stamp.txt"):
        path = store / "report" / name
        path.unlink() if name == figure else path.write_bytes(path.read_bytes()[:50])
        assert name != "loc.parquet" or Results(store).table("loc").equals(loc)
        write_report(Store(str(store)))
        assert snapshot(store / "report") == whole
    monkeypatch.delattr(folder, "Computed")  # A report that is whole isn't computed again.
    write_report(Store(str(store)))


def yielding(table, path):
    experiment = pcbias.experiment(lambda evidence: Table(table, "", [{".95": 1}]))
    return run(path, Sweep("s", quick=Grid(width=4, epochs=1, members=2), analysis=experiment))[0]


def test_a_table_that_is_no_longer_yielded_leaves_the_report(tmp_path, monkeypatch):
    write_report(yielding("first", tmp_path))
    shutil.copy(tmp_path / "report/first.parquet", tmp_path / "report/my-copy.parquet")
    with monkeypatch.context() as patch, pytest.raises(TypeError):  # One report is cut short.
        patch.setattr(page, "render_page", None)
        write_report(yielding("second", tmp_path))
    write_report(yielding("third", tmp_path))
    tables = {path.stem for path in tmp_path.glob("report/*.parquet")}
    assert tables - derived_tables().keys() == {"my-copy", "third"}


def test_the_report_neither_replaces_a_users_file_nor_follows_a_stamp_outside(tmp_path):
    write_report(yielding("first", tmp_path))
    for path in (mine := tmp_path / "report/second.parquet", outside := tmp_path / "notes.txt"):
        path.write_text("Mine")
    stamp = json.loads((tmp_path / "report/stamp.txt").read_text())
    stamp["files"]["../notes.txt"] = 0
    (tmp_path / "report/stamp.txt").write_text(json.dumps(stamp))
    with pytest.raises(InputError, match=r"would overwrite .*second\.parquet"):
        write_report(store := yielding("second", tmp_path))
    moved = mine.rename(mine.with_stem("moved"))
    write_report(store)
    assert moved.read_text() == outside.read_text() == "Mine" and mine.exists()


def test_a_report_that_cant_be_written_fails_no_sweep(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(LiveTracking, "start", lambda self: None)
    Store(str(tmp_path), create=True)
    (tmp_path / "report/stamp.txt").mkdir(parents=True)
    settings = sets(width=4, epochs=1, members=2)
    status, output, errors = call(
        capsys, "run", "scores", "--inline", "--store", tmp_path, *settings
    )
    assert status == 0 and "Report:" not in output
    assert "The report and MLflow weren't updated" in errors and "stamp.txt" in errors
    assert list(Results(tmp_path).table("members").state) == ["done"] * 2


def test_the_report_names_a_flipped_file_until_it_is_restored(undisturbed, store, capsys):
    path = min(store.glob(f"predictions/{undisturbed.recorded}*"))
    sound = path.read_bytes()
    path.write_bytes(sound[:20] + bytes([sound[20] ^ 1]) + sound[21:])
    for damaged in (True, True, False):
        path.write_bytes(path.read_bytes() if damaged else sound)
        status, _, errors = call(capsys, "report", store)
        assert status == 0 and (f"Damaged: {path}. It held members 0-2" in errors) == damaged
        assert (path.name in (store / "report/index.html").read_text()) == damaged


def test_a_read_only_bucket_is_reported_on(aws, store, tmp_path, capsys):
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket="archive")
    assert call(capsys, "collect", store, "s3://archive/study")[0] == 0
    rule = {"Effect": "Deny", "Principal": "*", "Action": "s3:PutObject"}
    policy = {"Version": "2012-10-17", "Statement": [rule | {"Resource": "arn:aws:s3:::archive/*"}]}
    s3.put_bucket_policy(Bucket="archive", Policy=json.dumps(policy))
    status, output, errors = call(capsys, "report", "s3://archive/study")
    assert status == 0, errors
    (index,) = (tmp_path / "cache").rglob("index.html")
    assert f"Report: {index}" in output
    assert not s3.list_objects_v2(Bucket="archive", Prefix="study/report")["KeyCount"]


def test_only_what_has_changed_is_drawn_again(tmp_path, monkeypatch):
    drawn = blank_figures(monkeypatch)

    def draws(name, **settings):
        drawn.clear()
        write_report(fill(tmp_path, name, **{"width": 4, "epochs": 1, "members": 4} | settings)[0])
        return len(drawn)

    first = draws("one", lr=[0.1, 0.2, 0.3])
    assert draws("other", lr=[0.4, 0.5, 0.6]) == first
    assert draws("one", lr=0.1, members=6) == first  # The other sweep keeps its figures.


def test_an_unchanged_sweep_is_recalled_and_gives_the_report_of_a_fresh_start(
    tmp_path, monkeypatch
):
    blank_figures(monkeypatch)
    path, tiny = tmp_path / "s", {"width": 4, "epochs": 2, "members": 4}
    write_report(fill(path, "one", lr=[0.1, 0.2], **tiny)[0])
    store, _ = fill(path, "two", lr=[0.2, 0.3], **tiny)
    with mock.patch.object(section, "Content", wraps=section.Content) as computed:
        write_report(store)
    assert [call.args[0].studies[0].sweep for call in computed.call_args_list] == ["two"]

    fresh = shutil.copytree(path, tmp_path / "f", ignore=shutil.ignore_patterns("report", ".memo"))
    write_report(Store(str(fresh)))
    assert snapshot(fresh / "report") == snapshot(path / "report")


def test_a_conditions_figure_is_drawn_on_request_and_kept_until_it_is_stale(tmp_path, monkeypatch):
    drawn, tiny = blank_figures(monkeypatch), {"width": 4, "epochs": 1, "lr": [0.1, 0.2]}
    store, _ = fill(tmp_path, "one", members=4, **tiny)
    fill(tmp_path, "same", members=4, **tiny)

    def figures(**options):
        write_report(store, **options)
        found = {path.stem for path in tmp_path.glob("report/conditions/*")}
        text = (tmp_path / "report/index.html").read_text()
        assert text.count('<img loading="lazy"') == 2 * len(found)  # Both sweeps show them.
        return found

    assert not figures() and read(tmp_path, "report/figures.parquet").condition.count() == 4
    drawn.clear()
    assert figures(all_figures=True) == set(store.conditions()) and len(drawn) == 2
    fill(tmp_path, "new", members=4, **tiny | {"lr": 0.3})
    assert len(figures()) == 2
    fill(tmp_path, "one", members=5, **tiny)
    assert not figures()


def test_a_new_derived_table_reaches_the_report_and_mlflow(store, monkeypatch):
    size = DerivedTable(
        "size",
        "condition",
        [CONDITION, number("twice", "Twice the members")],
        per_condition=lambda ensemble: [{"twice": 2 * len(ensemble.members)}],
        metrics={"twice": "twice_the_members"},
    )
    monkeypatch.setitem(derived_tables(), "size", size)
    studies = write_report(opened := Store(str(store))).studies
    expected = 2 * read(store, "report/loc.parquet").groupby("condition").members.first()
    assert dict(read(store, "report/size.parquet").set_index("condition").twice) == dict(expected)
    runs = list(reported_contents(opened, studies))
    assert runs and all(("twice_the_members", expected[r.condition], 0) in r.metrics for r in runs)
