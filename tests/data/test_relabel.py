"""`Data(relabel=...)`: exactly those labels change, and no example changes its split."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
from PIL import Image

from helpers import blank_figures, call, read, sets
from pcbias import Data, InputError
from pcbias._data.loading import load
from pcbias.analysis._tables.csv_text import without_formulas


def examples(data):
    """By name: the split, the class and the input."""
    found = load(data)
    return {
        name: (split, found.classes[label], row.tobytes())
        for split, x, y in (
            ("train", found.x_train, found.y_train),
            ("test", found.x_test, found.y_test),
        )
        for name, row, label in zip(found.example_names(split), x, y, strict=True)
    }


def corrected(before, changes):
    kept = (name for name in before if changes.get(name) != "")
    return {n: (before[n][0], changes.get(n, before[n][1]), before[n][2]) for n in kept}


def table(path, names=None, classes=("ash", "elm", "oak"), copies=False):
    names = [f"n{i}" for i in range(60)] if names is None else names
    x = np.random.default_rng(0).normal(size=(len(names), 2)).round(3)
    if copies:
        x[30:] = x[:30]
    labels = [classes[i % len(classes)] for i in range(len(names))]
    rows = pd.DataFrame({"id": names, "a": x[:, 0], "b": x[:, 1], "label": labels})
    rows.to_csv(path, index=False)
    return path


def written(path, changes):
    pd.DataFrame({"name": list(changes), "label": list(changes.values())}).to_csv(path, index=False)
    return path


@pytest.mark.parametrize("copies", [False, True])
@pytest.mark.parametrize("options", [{}, {"subsample": 30}, {"classes": ["ash", "oak"]}])
def test_only_the_named_examples_change(tmp_path, options, copies):
    source = table(tmp_path / "trees.csv", copies=copies)
    before = examples(Data(source, **options))
    train, test = ([n for n in before if before[n][0] == split] for split in ("train", "test"))
    changes = dict.fromkeys([*train[:8], *test[:3]], "oak") | {train[9]: "", test[4]: ""}
    fixes = written(tmp_path / "fixes.csv", changes)
    assert examples(Data(source, relabel=fixes, **options)) == corrected(before, changes)


def test_the_id_follows_the_content(tmp_path):
    source, fixes = table(tmp_path / "t.csv"), written(tmp_path / "a.csv", {"n0": "elm", "n1": ""})
    plain, first = load(Data(source)).id, load(Data(source, relabel=fixes)).id
    assert load(Data(source, relabel=shutil.copy(fixes, tmp_path / "b.csv"))).id == first != plain
    assert load(Data(source, relabel=written(fixes, {"n0": "oak", "n1": ""}))).id != first
    assert load(Data(source, relabel=written(fixes, {"n0": "ash"}))).id == plain
    assert load(Data(source, relabel=written(fixes, {}))).id == plain


SAVED = {
    "bom.csv": lambda rows, path: rows.to_csv(path, index=False, encoding="utf-8-sig"),
    "semi.csv": lambda rows, path: rows.to_csv(path, sep=";", index=False, lineterminator="\r\n"),
    "unicode.txt": lambda rows, path: rows.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "windows.csv": lambda rows, path: rows.to_csv(path, encoding="cp1252"),
    "titled.csv": lambda rows, path: rows.rename(columns=str.title).assign(why="x").to_csv(path),
    "book.xlsx": lambda rows, path: rows.to_excel(path, index=False),
    "rows.parquet": lambda rows, path: rows.to_parquet(path),
    "rows.jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("file", SAVED)
def test_as_spreadsheets_and_pandas_save_it(tmp_path, file):
    """They drop an id's zeros, and a column of numbers with a gap becomes floats."""
    source = table(tmp_path / "t.csv", ["é", *(f"{7 * i:04}" for i in range(59))], "123")
    rows = pd.DataFrame({"name": ["é", "7", "14"], "label": [3, None, 2]})
    SAVED[file](rows, tmp_path / file)
    expected = corrected(examples(Data(source)), {"é": "3", "0007": "", "0014": "2"})
    assert examples(Data(source, relabel=tmp_path / file)) == expected


def test_what_pcbias_exports_comes_back(tmp_path):
    odd = ["=1+1", "-x", "@a", "+b c", "'quoted", 'a,"b"\nc', "-5", "#12", "label", "Total"]
    classes = ("=SUM(A1)", "-ve", "@home")
    source = table(tmp_path / "t.csv", [*odd, *(f"n{i}" for i in range(50))], classes)
    changes = {name: classes[(i + 1) % 3] for i, name in enumerate(odd)} | {"#12": ""}
    rows = pa.table({"name": list(changes), "label": list(changes.values())})
    pyarrow.csv.write_csv(without_formulas(rows), fixes := tmp_path / "fixes.csv")
    assert '"\'=1+1","\'-ve"' in fixes.read_text()
    assert examples(Data(source, relabel=fixes)) == corrected(examples(Data(source)), changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,label\nn0,elm\n\nn99,oak\n", "line 4 names the example 'n99'"),
        ("name,label\n,oak\n", "line 2 names the example ''"),
        ("name,label\nn0,elm\nn1,fir\n", "line 3 has the label 'fir', and the classes are 'ash'"),
        ("name,label\nn0,elm\nn0,elm\nn0,\n", "line 4 gives 'n0' the label '', and line 2"),
        ("id,label\nn0,elm\n", "one column named 'name'"),
        ("n0,elm\nn1,oak\n", "one column named 'name'"),
        ("name,label\n" + "".join(f"n{i},ash\n" for i in range(60)), "fewer than two classes"),
        (None, "no such file"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    if text:
        (tmp_path / "fixes.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load(Data(table(tmp_path / "t.csv"), relabel=tmp_path / "fixes.csv"))


def test_classes_can_merge_but_not_lose_their_training_examples(tmp_path):
    before = examples(Data(source := table(tmp_path / "t.csv")))
    elms = {name: "ash" for name in before if before[name][1] == "elm"}
    data = Data(source, relabel=written(tmp_path / "fixes.csv", elms))
    assert examples(data) == corrected(before, elms) and load(data).classes == ("ash", "oak")
    written(tmp_path / "fixes.csv", {n: "" for n in elms if before[n][0] == "train"})
    with pytest.raises(InputError, match="'elm' with test examples and no training"):
        load(data)


def test_a_review_of_all_the_data_serves_a_subsample(tmp_path):
    before = examples(Data(source := table(tmp_path / "t.csv"), subsample=20))
    outside = next(f"n{i}" for i in range(60) if f"n{i}" not in before)
    data = Data(source, subsample=20, relabel=written(tmp_path / "fixes.csv", {outside: "oak"}))
    assert examples(data) == before and "1 row of fixes.csv went unused" in load(data).notes[-1]


def test_a_name_in_both_splits_needs_its_split(tmp_path):
    data = Data(table(tmp_path / "a.csv"), test=table(tmp_path / "b.csv"), relabel=tmp_path / "f")
    (tmp_path / "f").write_text("name,label\nn0,oak\n")
    with pytest.raises(InputError, match="line 2 names 'n0', and several"):
        load(data)
    (tmp_path / "f").write_text("name,label,split\nn0,oak,test\n")
    assert (load(data).y_train[0], load(data).y_test[0]) == (0, 2)


def test_a_run_on_misfiled_photos_stores_the_corrections(tmp_path, capsys, monkeypatch):
    blank_figures(monkeypatch)
    rng = np.random.default_rng(0)
    for i in range(30):
        (folder := tmp_path / "photos" / ("cat", "dog")[i % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8)).save(folder / f"{i}.png")
    changes = {"cat/0.png": "dog", "dog/1.png": ""}
    one = sets(depth=2, width=4, labels="real", amplify="none", whiten="none", epochs=1, members=2)
    status, out, err = call(
        capsys,
        *("run", "loc", "--inline", "--store", tmp_path / "s", "--dataset", tmp_path / "photos"),
        *("--relabel", written(tmp_path / "fixes.csv", changes), *one, *sets(lr=0.1)),
    )
    assert not status and "fixes.csv changed 1 label, and left out 1 example." in out + err
    stored = read(tmp_path / "s", "examples")
    expected = corrected(examples(Data(tmp_path / "photos")), changes)
    assert {r.name: (r.split, r.class_name) for r in stored.itertuples()} == {
        name: own[:2] for name, own in expected.items()
    }
