"""A derived table is declared once, and `Results`, the report, MLflow and the manual follow."""

import dataclasses
import re
import sys
from unittest import mock

import pyarrow.parquet as pq
import pytest

from helpers import ROOT, blank_figures, fill, quickly, read
from mlflow_runs import client, runs
from pcbias import Data, Grid, InputError, Results, Sweep, measurement
from pcbias._mlflow.sync import sync
from pcbias._store.store import Store
from pcbias.analysis._report.folder import write_report
from pcbias.analysis._tables import derived, remembered
from pcbias.analysis._tables.selection import Selection

PAGE = (ROOT / "docs/reference/derived-tables.md").read_text()
SMALL = {"dataset": Data("digits", subsample=60), "width": 4, "epochs": 3, "members": 4}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    grid = Grid(**SMALL, lr=[0.01, 0.03, 0.1])
    quickly(Sweep("s", quick=grid), path := tmp_path_factory.mktemp("derived"))
    return path


@pytest.fixture
def one_new_file(tmp_path, monkeypatch):
    """The manual's example of a new table, as a further file of the folder `derived`."""
    (folder := tmp_path / "derived").mkdir()
    (folder / "gap.py").write_text(re.search(r"```python\n(# gap.py.*?)```", PAGE, re.S)[1])
    monkeypatch.setattr(derived, "__path__", [*derived.__path__, str(folder)])
    derived.derived_tables.cache_clear()
    yield
    derived.derived_tables.cache_clear()
    sys.modules.pop(f"{derived.__name__}.gap", None)


def test_one_new_file_reaches_results_the_report_and_mlflow(one_new_file, tmp_path, monkeypatch):
    blank_figures(monkeypatch)
    store, _ = fill(path := tmp_path / "s", measure=(), **SMALL, lr=[0.01, 0.1])
    found = Results(path).table("gap", lr=0.1, epoch=[1, 2, 3])
    id = found.condition[0]  # noqa: F841 (the query uses it)
    curves = read(path, "curves").query("condition == @id and epoch > 0")
    means = curves.pivot_table("accuracy", "epoch", "split")
    assert list(found.gap) == pytest.approx(list(means.train - means.test))
    assert set(found.width) == {4} and (found.gap_low < found.gap).all()

    write_report(store)
    written = pq.read_table(path / "report/gap.parquet")
    meaning = written.schema.field("gap").metadata[b"description"]
    assert len(written) == 2 * 4 and meaning == b"Training accuracy minus test accuracy"
    assert Results(path).table("gap", lr=0.1, epoch=[1, 2, 3]).equals(found)

    sync(store)
    (run,) = (run for run in runs(path, "test").values() if run.data.params["lr"] == "0.1")
    curve = {m.step: m.value for m in client(path).get_metric_history(run.info.run_id, "gap")}
    assert [curve[epoch] for epoch in found.epoch] == pytest.approx(list(found.gap))

    @measurement
    def gap(snapshot):
        return 0

    with pytest.raises(InputError, match="can't be named gap"):
        Sweep("s", quick=Grid(), measure=[gap])


@pytest.mark.parametrize("table", derived.derived_tables().values(), ids=lambda table: table.name)
def test_a_declaration_is_whole_and_in_the_manual(table):
    names = table.schema.names
    assert all(column.metadata[b"description"] for column in table.schema)
    assert len({*names}) == len(names) and {*table.metrics, *[table.step] * bool(table.step)} <= {
        *names
    }
    assert "condition" in names or not table.metrics
    implied = {name + end for name in names for end in ("_low", "_high", "_se")}
    columns = ", ".join(f"`{name}`" for name in names if name not in implied)
    line = f"| `{table.name}` | {table.row} | {columns} |"
    assert line in PAGE.splitlines(), f"Put this line in derived-tables.md:\n{line}"


def test_the_manual_lists_no_other_table():
    section = PAGE.partition("## The tables")[2].partition("\n## ")[0]
    assert {*re.findall(r"^\| `(\w+)`", section, re.M)} == derived.derived_tables().keys()


def test_a_column_that_is_not_declared_is_an_error(store):
    misspelt = dataclasses.replace(
        derived.derived_tables()["loc"], per_condition=lambda _: [{"R": 1}]
    )
    with pytest.raises(ValueError, match="loc declares no column R"):
        misspelt.compute(Selection.of(Store(str(store)), None))


def test_only_the_conditions_asked_about_are_summarised_and_only_once(store):
    results = Results(store)
    with mock.patch.object(remembered, "summarise", wraps=remembered.summarise) as summarise:
        one = results.table("loc", lr=0.1)
        assert summarise.call_count == 1
        for name in ("progress", "effects", "correlations", "findings"):
            assert len(results.table(name))
        assert summarise.call_count == 3
    assert list(one.r) == list(results.table("loc").query("lr == 0.1").r)


def test_a_condition_is_compared_with_a_baseline_that_was_not_asked_about(store):
    loc = Results(store).table("loc", split="train").set_index("lr")
    (effect,) = Results(store).table("effects", lr=0.1).itertuples()
    baseline = loc[loc.caveat.isna()].sort_index().iloc[0]
    assert effect.baseline == baseline.condition != loc.condition[0.1]
    assert effect.change == pytest.approx(loc.r[0.1] - baseline.r)


def test_results_follow_a_store_that_gains_members(tmp_path):
    sweep = Sweep("s", quick=Grid(**SMALL, lr=0.1))
    quickly(sweep, tmp_path)
    before = (results := Results(tmp_path)).table("loc")
    quickly(sweep, tmp_path, members=6)
    assert (set(before.members), set(results.table("loc").members)) == ({4}, {6})


def test_the_table_of_scores_has_those_of_the_function(store):
    table = Results(store).table("example_scores", lr=0.1, split="test")
    id = table.condition[0]  # noqa: F841 (the query uses it)
    expected = Results(store).scores().query("condition == @id and split == 'test'")
    assert table[expected.columns].equals(expected.reset_index(drop=True))
    assert set(table.lr) == {0.1} and table.flagged.isna().all()
