"""Which columns and rows of a table are used, what is said of it, and how the user chooses."""

import pickle

import numpy as np
import pandas as pd
import pytest

from helpers import call
from pcbias import Data, InputError
from pcbias._data.loading import load

X = np.random.default_rng(0).standard_normal((20, 2)).round(2)
TABLE = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "label": ["oat"] * 10 + ["rye"] * 10})
CLEAN = load(Data((X, TABLE.label)))
SHUFFLED = np.random.default_rng(1).permutation(20) * 7 + 1


@pytest.fixture
def read(tmp_path):
    def read(table, form="csv", **options):
        path = tmp_path / f"t.{form}"
        if isinstance(table, str):
            path.write_text(table)
        else:
            getattr(table, f"to_{form}")(path, index=False)
        return load(Data(path, **options))

    return read


def told(dataset):
    return " ".join(dataset.notes)


@pytest.mark.parametrize(
    "name",
    ["rownames", "row.names", "rowid", "X", "X.1", "V1", "...1", "rn", "level_0", "Unnamed: 0.1"],
)
def test_a_saved_index_is_no_input(read, name):
    found = read(pd.concat([pd.Series(SHUFFLED, name=name), TABLE], axis=1))
    assert found.id == CLEAN.id and repr(name) in found.notes[0]


def test_a_feature_that_only_resembles_an_index_is_kept(read):
    for names in (["X", "Y"], ["V1", "V2"]):
        found = read(pd.DataFrame(np.c_[SHUFFLED, SHUFFLED**2], columns=names).join(TABLE.label))
        assert found.shape[0] == 2 and "row numbers" not in told(found)
    found = read(TABLE.assign(visit=np.sort(SHUFFLED)))
    assert found.shape[0] == 3 and "give the label away: 'visit'" in told(found)


@pytest.mark.parametrize("sep", [" ", "\t", ","])
def test_the_header_of_write_table_is_a_cell_short(read, sep):
    found = read(TABLE.set_index(SHUFFLED).to_csv(sep=sep, index_label=False, quoting=2))
    assert found.id == CLEAN.id and "taken as row names" in found.notes[0]
    assert found.example_names("test")[0] == str(SHUFFLED[int(CLEAN.example_names("test")[0][4:])])


def test_a_label_that_was_passed_over_is_named(read):
    table = TABLE.rename(columns={"label": "category"}).assign(y=[0, 1] * 10)
    assert "'category' is taken as the label, and not 'y'" in told(read(table))
    chosen = read(table, label_column="y")
    assert chosen.classes == ("0", "1") and "taken as the label" not in told(chosen)
    assert read(table, leave_out="category").id == chosen.id
    assert "taken as" not in told(read(TABLE.rename(columns={"a": "x", "b": "y"})))


def test_an_unlabelled_test_table_gets_no_other_label(tmp_path):
    table = TABLE.assign(category=TABLE.label[::-1].to_numpy())
    table.to_csv(tmp_path / "train.csv")
    table.drop(columns="label").to_csv(tmp_path / "test.csv")
    found = load(Data(tmp_path))
    assert found.id == CLEAN.id and "'test.csv' has no labels" in told(found)


@pytest.mark.parametrize("form", [{}, {"sep": ";", "decimal": ","}])
def test_a_table_with_no_header_keeps_its_first_row(read, form):
    text = TABLE.to_csv(index=False, header=False, **form)
    found = read(text, label_column="oat")
    assert found.id == CLEAN.id and "looks like data" in found.notes[0]
    assert read(text, label_column="column3").id == CLEAN.id


def test_a_header_of_numbers_is_still_a_header(read):
    table = TABLE.assign(label=[2] * 10 + [3] * 10)
    assert read(table.set_axis([0, 1, 2], axis=1), label_column="2").id == CLEAN.id
    assert read(table.set_axis([400.5, 401, "label"], axis=1)).id == CLEAN.id


@pytest.mark.parametrize("mark", "?-")
def test_a_mark_among_names_is_a_class_with_a_warning(read, mark):
    found = read(TABLE.assign(label=["cat", "dog", "dog", mark] * 5))
    assert found.classes == (mark, "cat", "dog") and f"{mark!r} is taken as" in told(found)


def test_codes_are_not_merged_as_numbers(read):
    found = read(TABLE.assign(label=["01", "1", "02", "2", "NA"] * 4))
    assert found.classes == ("01", "02", "1", "2", "NA") and "'NA' is taken as" in told(found)
    found = read(TABLE.assign(label=["1", "1.0", "2", "2"] * 5))
    assert found.classes == ("1", "2") and "'1', '1.0' are one number" in told(found)


@pytest.mark.parametrize(
    ("labels", "marker"),
    [
        ([0, 1, 2, -100], -100),
        ([0, 1, 2, -1], -1),
        ([0, 1, 255], 255),
        ([-1, 1], 0),
        ([50, 99, 70], 0),
    ],
)
def test_a_mark_for_no_label_is_named(labels, marker):
    notes = told(load(Data((X, np.resize(labels, 20)))))
    assert f"leaves out: '{marker}'" in notes if marker else "unlabelled" not in notes


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_columns_are_chosen_and_left_out(read, form):
    table = TABLE.assign(leak_1=TABLE.label == "oat", leak_2=1.5, sample_id=SHUFFLED, note="x")
    for options in ({"columns": ["B", "a"]}, {"leave_out": ["leak_*", "note", "sample_id"]}):
        found = read(table, form, **options)
        assert found.id == CLEAN.id and "aren't inputs" not in told(found)
        assert found.summary == (
            f"t: the label is 'label' in t.{form}, and the inputs are 2 columns: 'a', 'b'.",
        )
    assert set(read(table, form, columns="sample_id").x_train.flat) < set(SHUFFLED)
    with pytest.raises(InputError, match="'note' doesn't hold numbers"):
        read(table, form, columns=["a", "note"])
    with pytest.raises(InputError, match=r"no column is named 'leek'.*--leave-out"):
        read(table, form, leave_out=["leek"])


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_incomplete_rows_are_counted_or_dropped(read, form):
    extra = pd.DataFrame({"a": [1, None, 3], "b": [None, None, 3], "label": ["oat", "rye", None]})
    table = pd.concat([extra, TABLE])
    with pytest.raises(InputError, match=r"3 of its 23 rows are incomplete.*--drop-incomplete"):
        read(table, form)
    found = read(table, form, drop_incomplete=True)
    assert found.id == CLEAN.id and "3 incomplete rows of the 23" in told(found)
    assert found.example_names("train")[0] == f"row {int(CLEAN.example_names('train')[0][4:]) + 3}"


def test_a_gap_in_a_class_that_is_not_chosen_does_no_harm(read):
    table = pd.concat([TABLE, pd.DataFrame({"a": [1], "b": [None], "label": ["spelt"]})])
    assert read(table, classes=["oat", "rye"]).id == CLEAN.id


def test_a_data_frames_columns_are_told():
    found = load(Data((TABLE[["a", "b"]].assign(patient_id=SHUFFLED), TABLE.label)))
    assert "'a', 'b', 'patient_id'" in found.summary[0] and "'patient_id'" in found.notes[0]


def test_the_command_line_chooses_and_prints_the_columns(tmp_path, capsys):
    TABLE.assign(c=1.5, d=[None] + [2.5] * 19).to_csv(tmp_path / "t.csv", index=False)
    options = "--columns", "a,c,d", "--leave-out", "c", "--drop-incomplete"
    status, output, errors = call(
        capsys, "predict", "--dataset", tmp_path / "t.csv", *options, "--store", tmp_path / "s"
    )
    assert status == 0 and "the inputs are 2 columns: 'a', 'd'" in output
    assert "1 incomplete row" in errors


def test_the_later_options_leave_a_released_descriptions_state_alone():
    released = ["source", "test", "name", "classes", "subsample", "image_size", "label_column"]
    assert list(Data("t.csv").__reduce_ex__(4)[2]) == released
    for data in (Data("t.csv"), Data("t.csv", leave_out="a", drop_incomplete=True)):
        assert pickle.loads(pickle.dumps(data)) == data
    assert Data("t.csv", columns=["b", "a"]) == Data("t.csv", columns=("a", "b")) != Data("t.csv")
