"""A store explains itself: the README's own recipes, run with pandas alone."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from helpers import ROOT, blank_figures, call, read
from pcbias import Results
from pcbias._store.meanings import meaning_of
from pcbias._store.readme import NAMES
from pcbias._store.schemas import SCHEMAS, measurement_schemas
from pcbias._store.store import Store
from pcbias.analysis._report.folder import write_report

SWEEP = """
import os

import numpy as np
from torch import nn

import pcbias
from pcbias import Data, Grid, Sweep

os.environ.setdefault("NOTE_TO_SELF", "unrelated to any part")
FLOOR = 0.25 * 2
MODES = {"soft": np.tanh}


def squash(x, mode):
    return MODES[mode](x) + FLOOR


class Block(nn.Linear):
    def forward(self, x):
        return super().forward(x).relu()


def net(shape, classes, hidden=3):
    return nn.Sequential(Block(shape[0], hidden), nn.Linear(hidden, classes))


@pcbias.transform(training_only=True)
def squashed(train, *, gain=1.0, mode="soft"):
    # Keeps the sign.
    return lambda x: gain * squash(x, mode)


data = Data("rows.csv", label_column="kind", leave_out=["d"], classes=["x", "y"], subsample=90)
small = {"dataset": data, "epochs": 3, "members": 6, "batch_size": 10, "lr": 0.05}
grids = [
    Grid(**small, width=4, transform=[None, squashed(gain=[1, 2.5])]),
    Grid(**small, model=pcbias.network(net)(hidden=5), whiten="zca", holdout=0.2),
    Grid(**small | {"dataset": Data("digits", subsample=60)}, widths="4x3", amplify="bottom"),
]
sweep = Sweep("mine", quick=grids, measure=["projections"])

if __name__ == "__main__":
    sweep.run(store="first", inline=True, report=False, progress=False)
"""


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """It was collected from the one that the sweep wrote."""
    import runpy

    from pcbias._store.collect import collect

    folder, x = tmp_path_factory.mktemp("explained"), np.random.default_rng(0).normal(size=(200, 4))
    kind = np.array(list("xyz"))[(x[:, :3] + 0.5 * x[:, 3:]).argmax(1)]
    pd.DataFrame(x, columns=list("abcd")).assign(kind=kind).to_csv(folder / "rows.csv", index=False)
    (folder / "mine.py").write_text(SWEEP)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("NOTE_TO_SELF", "")
        blank_figures(patch)
        runpy.run_path(str(folder / "mine.py"), run_name="__main__")
        collect(Store("first"), collected := Store("collected", create=True))
        write_report(collected)
    return folder / "collected"


@pytest.fixture(scope="module")
def recomputed(store):
    """What the README's code gives, in a process that can't import pcbias."""
    recipes = re.findall(r"```python\n(.*?)```", (store / "README.md").read_text(), re.S)
    keep = """
found = {id: (loc(id), consistency(id)) for id in conditions.index}
pd.to_pickle((found, sweep_file(runs.iloc[0])), "../found.pickle")
"""
    program = "\n".join(["import sys; sys.modules['pcbias'] = None", *recipes, keep])
    subprocess.run([sys.executable, "-c", program], cwd=store, check=True)
    return pd.read_pickle(store.parent / "found.pickle")


def test_the_recipes_give_the_reports_loc_and_kappa(store, recomputed):
    loc = read(store, "report/loc.parquet").query("split == 'train'").set_index("condition")
    curves = read(store, "report/consistency.parquet")
    assert len(recomputed[0]) == 5
    for id, (r, curve) in recomputed[0].items():
        assert r == pytest.approx(loc.r[id], abs=1e-5) or loc.holdout[id]
        expected = curves[curves.condition == id]
        assert len(curve) > 4 and list(curve.step) == list(expected.step)
        np.testing.assert_allclose(curve[["accuracy", "kappa"]], expected[["accuracy", "kappa"]])


def test_the_recipe_gives_a_sweep_with_the_same_ids(store, recomputed, capsys, monkeypatch):
    monkeypatch.chdir(store.parent)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (store.parent / "again.py").write_text(text := recomputed[1])
    assert "# Keeps the sign." in text and "NOTE_TO_SELF" not in text
    status, output, errors = call(capsys, "run", "again.py", "--store", store, "--dry-run")
    assert status == 0, errors
    assert "5 conditions" in output and "30 stored, 0 to train" in output


def test_every_column_has_the_same_words_in_its_file_and_in_the_readme(store):
    readme = (store / "README.md").read_text()
    for path in store.glob("*/*.parquet"):
        name = f"report/{path.name}" if path.parent.name == "report" else path.parent.name
        schema, section = pq.read_schema(path), readme.split(f"### {name}\n")[1].split("\n#")[0]
        assert schema.metadata[b"description"].decode() in section
        for column in schema:
            words = column.metadata[b"description"].decode()
            if "." not in column.name:
                assert words in (readme if b"joined" in column.metadata else section), column.name


def test_a_row_of_the_report_says_what_it_is_about(store):
    loc, results = read(store, "report/loc.parquet"), Results(store)
    pd.testing.assert_frame_equal(loc, results.table("loc"))
    described = read(store, "conditions").set_index("condition").loc[loc.condition]
    for key in ("dataset", "whiten", "squashed.gain"):
        pd.testing.assert_series_equal(loc[key], described[key], check_index=False)
    assert set(loc.dataset_label) == {"rows (90 of 3 features)", "digits (60 of 8×8)"}
    assert set(results.table("loc", train_examples=60).dataset) == {"digits"}
    pairs = read(store, "report/correlations.parquet")
    whiten = read(store, "conditions").set_index("condition").whiten
    assert list(pairs.whiten_b) == list(whiten[pairs.condition_b]) and "zca" in {*pairs.whiten_b}


def test_a_readme_that_a_person_wrote_or_edited_is_kept(tmp_path, capsys):
    own, other = (tmp_path / name for name in NAMES)
    own.write_text("My notes\n")
    Store(str(tmp_path), create=True)
    assert own.read_text() == "My notes\n" and "### conditions" in other.read_text()
    other.write_text(edited := other.read_text() + "More notes\n")
    Store(str(tmp_path), create=True)
    assert (own.read_text(), other.read_text()) == ("My notes\n", edited)
    assert "README" not in "".join(call(capsys, "status", tmp_path)[1:])


def test_an_old_store_has_no_runs_and_gains_a_readme_when_it_is_written_to(tmp_path):
    shutil.unpack_archive(ROOT / "tests/release/0.2.0.zip", tmp_path)
    runs = Results(tmp_path).table("runs")
    assert runs.empty and "command" in runs and not (tmp_path / "README.md").exists()
    Store(str(tmp_path), create=True)
    assert (tmp_path / "README.md").exists()


def test_every_stored_column_has_a_meaning():
    for name, schema in (SCHEMAS | measurement_schemas()).items():
        assert meaning_of(schema) and all(map(meaning_of, schema)), name
