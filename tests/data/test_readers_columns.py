"""Which columns and rows of a table are used, what is said of it, and how the user chooses."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from helpers import call
from pcbias import Data, InputError
from pcbias._data.loading import load
from sources import FORMS, saved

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
    return " ".join((*dataset.summary, *dataset.notes))


@pytest.mark.parametrize(
    "name",
    ["rownames", "row.names", "rowid", "X", "X.1", "V1", "...1", "rn", "level_0", "Unnamed: 0.1"],
)
def test_a_saved_index_is_no_input(read, name):
    found = read(pd.concat([pd.Series(SHUFFLED, name=name), TABLE], axis=1))
    assert found.id == CLEAN.id and repr(name) in told(found)


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_measurement_is_an_input_though_it_is_named_like_an_identifier(read, form):
    for name in ("mean_free_path", "Id", "size_of_file"):
        found = read(TABLE.rename(columns={"a": name}), form)
        assert found.id == CLEAN.id and found.names == CLEAN.names
    assert read(TABLE.assign(has_url=[0, 0, 1, 1] * 5), form).shape[0] == 3
    ids = {"image_path": SHUFFLED, "patient_id": SHUFFLED // 30 * 1.0, "file": SHUFFLED // 30}
    assert read(TABLE.assign(**ids, rownames=SHUFFLED / 10), form).id == CLEAN.id


def test_a_feature_that_only_resembles_an_index_is_kept(read):
    for names in (["X", "Y"], ["V1", "V2"]):
        found = read(pd.DataFrame(np.c_[SHUFFLED, SHUFFLED**2], columns=names).join(TABLE.label))
        assert found.shape[0] == 2 and "row numbers" not in told(found)
    rng = np.random.default_rng(0)
    ranks = np.argsort(rng.random((40, 3)), axis=0)
    for x in (ranks, ranks[:, :1], np.c_[ranks[:, 0] * 5, rng.random(40)]):
        assert load(Data((x, np.arange(40) % 2))).shape[0] == x.shape[1]
    # Distinct in the first rows and in a subsample, but not in the whole column.
    x = np.c_[np.tile(rng.permutation(1500), 2), rng.random(3000)]
    assert load(Data((x, np.arange(3000) % 2), subsample=10)).shape[0] == 2


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("total", [60, 80])
def test_a_row_number_is_no_input_in_any_format(tmp_path, form, total):
    rng = np.random.default_rng(0)
    x, y = rng.random((60, 2)).round(3), np.arange(60) // 30
    source = saved(form, tmp_path, np.c_[rng.permutation(total)[:60] + 1000, x], y)
    for options in ({}, {"subsample": 8}):
        found = load(Data(source, **options))
        assert found.id == load(Data((x, y), **options)).id and "'column1'" in found.notes[0]
    assert load(Data(source, columns="column*")).shape[0] == 3


def test_splits_lose_the_same_row_numbers():
    count = np.random.default_rng(0).permutation(20)
    x, y = np.c_[X, count], np.arange(20) % 2
    truth = load(Data((X[:16], y[:16]), test=(X[16:], y[16:])))
    assert load(Data((x[:16], y[:16]), test=(x[16:], y[16:]))).id == truth.id
    assert load(Data((x, y), test=(x, y)), as_given=True).shape[0] == 3


@pytest.mark.parametrize("form", FORMS)
def test_numbers_that_only_rise_may_be_either(tmp_path, form):
    source = saved(form, tmp_path, np.c_[X, np.sort(SHUFFLED)], np.arange(20) // 10)
    with pytest.raises(InputError, match=r"only rise.*--leave-out column3"):
        load(Data(source))
    assert load(Data(source, leave_out="column3")).id == CLEAN.id
    assert load(Data(source, columns="column*")).shape[0] == 3


@pytest.mark.parametrize("sep", [" ", "\t", ","])
def test_the_header_of_write_table_is_a_cell_short(read, sep):
    found = read(TABLE.set_index(SHUFFLED).to_csv(sep=sep, index_label=False, quoting=2))
    assert found.id == CLEAN.id and "taken as row names" in told(found)
    assert found.example_names("test")[0] == str(SHUFFLED[int(CLEAN.example_names("test")[0][4:])])


def test_a_rival_label_is_refused_or_no_input(read):
    table = TABLE.rename(columns={"label": "category"}).assign(y=[0, 1] * 10)
    with pytest.raises(InputError, match="any of 'category', 'y' could be the label"):
        read(table)
    chosen = read(table, label_column="y")
    assert chosen.classes == ("0", "1") and read(table, leave_out="category").id == chosen.id
    assert read(table.assign(y=[7] * 10 + [3] * 10)).id == CLEAN.id
    assert read(TABLE.assign(category=[7] * 10 + [3] * 10)).id == CLEAN.id
    assert read(TABLE.rename(columns={"a": "x", "b": "y", "label": "category"})).id == CLEAN.id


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
    assert found.id == CLEAN.id and "looks like data" in told(found)
    assert read(text, label_column="column3").id == CLEAN.id


def test_a_header_of_numbers_is_still_a_header(read):
    table = TABLE.assign(label=[2] * 10 + [3] * 10)
    assert read(table.set_axis([0, 1, 2], axis=1), label_column="2").id == CLEAN.id
    assert read(table.set_axis([400.5, 401, "label"], axis=1)).id == CLEAN.id


def test_codes_are_not_merged_as_numbers(read):
    assert read(TABLE.assign(label=["01", "1", "02", "2"] * 5)).classes == ("01", "1", "02", "2")
    assert read(TABLE.assign(label=["1", "1.0", "2", "2"] * 5)).classes == ("1", "2")


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_columns_are_chosen_and_left_out(read, form):
    table = TABLE.assign(leak_1=TABLE.label == "oat", leak_2=1.5, sample_id=SHUFFLED, note="x")
    for options in ({"columns": ["B", "a"]}, {"leave_out": ["leak_*", "note", "sample_id"]}):
        found = read(table, form, **options)
        assert found.id == CLEAN.id and "aren't inputs" not in told(found)
        assert found.summary[0] == (
            f"t: the label is 'label' in t.{form}, and the inputs are 2 columns: 'a', 'b'."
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


def test_a_data_frames_ids_and_labels_are_no_inputs():
    kind = (TABLE.label == "rye").rename("kind")
    frame = TABLE[["a", "b"]].assign(patient_id=SHUFFLED, kind=kind)
    found = load(Data((frame, kind)))
    assert found.id == CLEAN.id and "2 columns: 'a', 'b'." in found.summary[0]
    assert "'patient_id', 'kind'" in found.notes[0]
    assert load(Data((frame, kind), columns=["a", "b", "patient_id"])).shape[0] == 3
    assert load(Data((TABLE[["a", "b"]], TABLE.a > 0))).shape[0] == 2  # Its name is still 'a'.
    with pytest.raises(InputError, match="no column is named 'leek'"):
        load(Data((frame, kind), leave_out="leek"))


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table])
def test_a_test_frames_columns_are_matched_by_name(convert):
    def with_test(frame):
        train = convert(TABLE[["a", "b"]])
        return load(Data((train, TABLE.label), test=(convert(frame), TABLE.label)))

    for frame in (TABLE[["b", "a"]], pd.DataFrame(X)):
        assert np.array_equal(with_test(frame).x_test[:, :, 0, 0], X)
    with pytest.raises(InputError, match="differ in 'b', 'c'"):
        with_test(pd.DataFrame(X, columns=["a", "c"]))


def test_a_data_frame_keeps_its_shape():
    frame = pd.DataFrame(np.c_[X, X]).add_prefix("pixel")
    assert load(Data((frame, TABLE.label))).shape == (4, 1, 1)


@pytest.mark.parametrize("convert", [np.ma.array, list, lambda x: (x * 100).round().astype(int)])
def test_masked_cells_are_missing(convert):
    x = np.ma.masked_equal(np.r_[[[1, -9999]], X], -9999)
    source = convert(x), ["oat", *TABLE.label]
    with pytest.raises(InputError, match=r"1 of its 21 rows is incomplete: row 0 .* masked"):
        load(Data(source))
    clean = np.ma.array(convert(x)[1:]).data, TABLE.label
    assert load(Data(source, drop_incomplete=True)).id == load(Data(clean)).id


def test_the_command_line_chooses_and_prints_the_columns(tmp_path, capsys):
    TABLE.assign(c=1.5, d=[None] + [2.5] * 19).to_csv(tmp_path / "t.csv", index=False)
    options = "--columns", "a,c,d", "--leave-out", "c", "--drop-incomplete"
    status, output, errors = call(
        capsys, "predict", "--dataset", tmp_path / "t.csv", *options, "--store", tmp_path / "s"
    )
    assert status == 0 and "the inputs are 2 columns: 'a', 'd'" in output
    assert "1 incomplete row" in errors


def test_descriptions_of_tables_are_equal_whatever_the_order_of_their_columns():
    for data in (Data("t.csv"), Data("t.csv", leave_out="a", drop_incomplete=True)):
        assert pickle.loads(pickle.dumps(data)) == data
    assert Data("t.csv", columns=["b", "a"]) == Data("t.csv", columns=("a", "b")) != Data("t.csv")


def test_a_frames_features_stay_whatever_they_are_called():
    rng, names = np.random.default_rng(0), ["name", "class", "!", "index", "a", "A"]
    frame = pd.DataFrame(rng.poisson(1, (40, 6)), columns=names).assign(Id=rng.random(40))
    y = np.arange(40) % 2
    found = load(Data((frame, y), test=(frame.iloc[:, ::-1], y)))
    assert np.array_equal(found.x_test[:, :, 0, 0], frame.to_numpy()) and not found.notes
