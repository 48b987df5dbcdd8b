"""CSV and Parquet files, as spreadsheets, pandas and Hugging Face write them."""

import gzip
import io
import json

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from pcbias import InputError
from pcbias._conditions.data import Data
from pcbias._data import memory
from pcbias._data.loading import load
from pcbias._data.readers.tables import open_table

X = (np.random.default_rng(0).standard_normal((20, 2)) * (1, 3000)).round(2)
TABLE = pd.DataFrame({"width": X[:, 0], "mass": X[:, 1], "label": [0, 1] * 10})
CSV = TABLE.to_csv(index=False)
GERMAN = TABLE.to_csv(index=False, sep=";", decimal=",")
CLEAN = load(Data((X, TABLE.label)))


def from_text(tmp_path, text, **options):
    (tmp_path / "t.CSV").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(Data(tmp_path / "t.CSV", **options))


def grouped(table):
    return table.to_csv(index=False, sep=";", float_format="{:,.2f}".format)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CSV.replace("\n", "\r\n"),
        GERMAN,
        "sep=;\n" + GERMAN.replace("-", "−"),
        TABLE.to_csv(index=False, decimal=","),
        grouped(TABLE),
        grouped(TABLE).translate(str.maketrans(",.", ".,")),
        CSV.replace("\n", "\n\n,,\n"),
        "Weights, by label, 2024,,\n\n" + CSV + "# The end\n",
        CSV.replace("label", " LABEL ").replace(",", ", "),
        CSV.replace("\n", ",\n"),
        TABLE.assign(day="10.03.2024", comment="").to_csv(index=False),
        TABLE[:9].to_csv(index=False) + TABLE[9:].to_csv(index=False),
        TABLE.assign(label=TABLE.label * 8.0 + 2).to_csv(index=False),
        TABLE.assign(label=["café", "thé"] * 10).to_csv(index=False).encode("cp1252"),
        CSV.encode("utf-16"),
        CSV.replace("\n", "\r"),
        CSV.replace(",1\n", ",1,,\n"),
        CSV + "Total,,\n",
        f"```csv\n{CSV}```\n",
        "Weights, label, 2024\n" + GERMAN,
        TABLE.rename(columns={"mass": "mass\n(g)"}).to_csv(index=False),
        TABLE.assign(remark="top\nof, the, class, by, far\n").to_csv(index=False),
        CSV.replace("\n", ',"a, b"\n').replace(",", ", "),
        TABLE.assign(date=45352 + np.arange(20) * 7 % 30).to_csv(index=False),
        TABLE.assign(code=[f"{'K ' * (i % 4 == 0)}{37 * i}" for i in range(20)]).to_csv(),
    ],
    ids=lambda _: "",
)
def test_an_untidy_csv_file_reads_like_a_clean_one(tmp_path, text):
    found = from_text(tmp_path, text)
    assert found.id == CLEAN.id and found.names == CLEAN.names


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32"])
def test_class_names_survive_the_encoding(tmp_path, encoding):
    text = TABLE.assign(label=["año €", "thé"] * 10).to_csv(index=False, sep="\t")
    found = from_text(tmp_path, text.encode(encoding))
    assert found.classes == ("año €", "thé") and found.id == CLEAN.id
    assert ("isn't UTF-8" in "".join(found.notes)) == (encoding == "cp1252")


def test_an_encoding_that_is_guessed_is_shown_and_can_be_named(tmp_path):
    content = TABLE.assign(label=["дуб", "ель"] * 10).to_csv(index=False).encode("cp1251")
    assert "gives 'äóá'" in (note := from_text(tmp_path, content).notes[0]) and "--encoding" in note
    found = from_text(tmp_path, content, encoding="Windows-1251")
    assert found.classes == ("дуб", "ель") and found.id == CLEAN.id and not found.notes
    assert from_text(tmp_path, CSV.encode("utf-16-le"), encoding="utf-16-le").id == CLEAN.id
    for encoding, message in {"utf8": "isn't text in utf-8", "klingon": "must be one such"}.items():
        with pytest.raises(InputError, match=message):
            from_text(tmp_path, content, encoding=encoding)


def texts_of(path):
    table = open_table(path, Data(path))
    return table.text(table.names.index("text"))


@pytest.mark.parametrize("delimiter", "\t|;,")
@pytest.mark.parametrize(
    "quoted",
    [{5: '"open', 20: 'shut"'}, {5: '"Hi" she said'}, {5: '"open', 9: 'a "b"', 12: '"whole"'}],
)
def test_bare_quote_marks_belong_to_their_texts(tmp_path, delimiter, quoted):
    texts = [quoted.get(row - 5000, f"text {row}") for row in range(5040)]
    rows = (f"{row % 2}{delimiter}{text}\n" for row, text in enumerate(texts))
    (path := tmp_path / "t.tsv").write_text(f"label{delimiter}text\n" + "".join(rows))
    assert texts_of(path) == texts


@pytest.mark.parametrize("sep", "\t,")
@pytest.mark.parametrize("odd", ['"Hi" she said', "two\nlines", 'a\t"b",\nc', '"'])
def test_texts_that_were_quoted_are_unquoted(tmp_path, sep, odd):
    texts = ["plain"] * 99 + [odd]
    pd.DataFrame({"label": 1, "text": texts}).to_csv(tmp_path / "t.csv", sep=sep, index=False)
    assert texts_of(tmp_path / "t.csv") == texts


def test_an_unlabelled_table_of_long_texts_is_split_at_its_commas(tmp_path):
    texts = [f"the class {row}\nof a\tlong\ntext with many words\n" * 9 + "." for row in range(9)]
    pd.DataFrame({"id": range(9), "text": texts}).to_csv(tmp_path / "t.csv", index=False)
    assert texts_of(tmp_path / "t.csv") == texts


@pytest.mark.parametrize("form", ["csv", "excel"])
@pytest.mark.parametrize("remarks", [[None] * 6 + ["check"] + [None] * 13, ["fine"] * 20])
def test_unnamed_last_columns_go_unused_with_a_warning(tmp_path, form, remarks):
    table = TABLE.assign(a=remarks, b=None).set_axis([*TABLE, "", ""], axis=1)
    getattr(table, f"to_{form}")(
        path := tmp_path / f"t.{form.replace('excel', 'xlsx')}", index=False
    )
    found = load(Data(path))
    assert found.id == CLEAN.id and f"from line {2 if remarks[0] else 8} on" in found.notes[0]


def test_a_table_is_read_whatever_its_suffix(tmp_path):
    lines = TABLE.to_json(orient="records", lines=True)
    for name, text in {"survey.data": CSV, "survey": GERMAN, "a.json": lines}.items():
        (tmp_path / name).write_text(text)
        assert load(Data(tmp_path / name)).id == CLEAN.id
    TABLE[:16].to_csv(tmp_path / "train.dat", index=False)
    TABLE[16:].to_csv(tmp_path / "test.dat", index=False)
    assert np.array_equal(load(Data(tmp_path)).x_test[:, :, 0, 0], X[16:])


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        (["neg/1.txt", "neg/2.txt", "pos/3.txt"], "texts in a table.*--text-column"),
        (["README.md", "a/1.wav", "b/2.wav"], "'a/1.wav'.*Sound and video"),
        (["a/1.heic", "b/2.heic"], "Convert the images"),
        (["train.zip", "test.zip"], "Unpack"),
        (["data.arrow", "state.json", "dataset_info.json"], "load_from_disk"),
        (["iris.data"], "'iris.data'. Give the path of a table"),
        ([], "holds nothing"),
    ],
)
def test_a_folder_that_is_no_dataset_gets_advice_that_fits(tmp_path, names, advice):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("some words")
    with pytest.raises(InputError, match=f"{advice}.*load_dataset"):
        load(Data(tmp_path))


def test_a_long_sheet_and_one_that_excel_did_not_split(tmp_path):
    long = pd.concat([TABLE] * 30).assign(width=np.arange(600) / 7)
    long.to_excel(tmp_path / "t.xlsx", index=False)
    book = openpyxl.load_workbook(tmp_path / "t.xlsx")
    book.active["F580"] = "a remark"
    book.save(tmp_path / "t.xlsx")
    found = load(Data(tmp_path / "t.xlsx"))
    rows = [int(name[4:]) for name in found.example_names("test")]
    np.testing.assert_allclose(found.x_test[:, :, 0, 0], long.iloc[rows, :2])
    assert "1 row, from line 580" in found.notes[0]
    pd.Series(CSV.splitlines()).to_excel(tmp_path / "t.xlsx", index=False, header=False)
    assert load(Data(tmp_path / "t.xlsx")).id == CLEAN.id


def test_a_workbook_and_json_lines(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["Weights"]}).to_excel(book, sheet_name="Notes")
        TABLE.to_excel(book, sheet_name="Data", startrow=2)
    found = load(Data(tmp_path / "t.xlsx"))
    assert found.id == CLEAN.id and "only 'Data' was read" in found.summary[1]
    TABLE.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    assert load(Data(tmp_path / "t.jsonl")).id == CLEAN.id
    for name, message in {"t.xlsx": "not an Excel workbook", "t.jsonl": "line 1 isn't"}.items():
        (tmp_path / name).write_text("[1]")
        with pytest.raises(InputError, match=message):
            load(Data(tmp_path / name))


def test_a_slip_anywhere_in_a_file_gives_a_dataset_or_a_message(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    slips = ['"', ",", "\n", "\r", ";", " ", "\0", "#", "NA", "label", "9" * 400, "²"]
    for _ in range(150):
        at = rng.integers(rng.choice([25, len(CSV)]))
        text = CSV[:at] + slips[rng.integers(len(slips))] + CSV[at + rng.integers(3) :]
        try:
            found = from_text(tmp_path, text)
            assert len(found.y_train) + len(found.y_test) >= 19, text
        except InputError as error:
            refused += 1
            assert "t.CSV" in str(error)
    assert 30 < refused < 140


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_identifiers_and_text_are_not_features(tmp_path, form):
    table = TABLE.assign(
        PatientID=np.arange(20) * 7,
        seq=np.arange(20) + 1,
        remark='said "no",\nthen left',
        coarse_label=TABLE.label,
    ).set_index(np.arange(20) ** 2)
    getattr(table, f"to_{form}")(tmp_path / f"t.{form}")
    found = load(Data(tmp_path / f"t.{form}"))
    assert found.id == CLEAN.id and ": 'seq', 'remark'." in found.notes[0]
    assert "'PatientID', 'coarse_label'" in found.summary[1]
    assert found.example_names("test") == [str(7 * int(n[4:])) for n in CLEAN.example_names("test")]


def test_a_data_frame_of_several_types():
    frame = pd.DataFrame({"a": X[:, 0], "b": pd.array(X[:, 1] > 0, "boolean")})
    found = load(Data((frame, TABLE.label == 1)))
    assert found.id == load(Data((np.c_[X[:, 0], X[:, 1] > 0], TABLE.label))).id
    assert found.classes == ("False", "True")


def test_the_label_column_can_be_chosen(tmp_path):
    assert from_text(tmp_path, CSV.replace("label", "Kind"), label_column="kind").id == CLEAN.id
    assert from_text(tmp_path, CSV.replace("width,mass", "x,y")).id == CLEAN.id


def test_numbered_columns_are_pixels_only_when_named_or_asked(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(20, 16))
    truth = load(Data((pixels.reshape(20, 4, 4), TABLE.label))).id
    table = pd.DataFrame(pixels).assign(label=TABLE.label)
    assert "add --image-size 4" in from_text(tmp_path, table.to_csv()).summary[-1]
    assert from_text(tmp_path, table.to_csv(), image_size=4).id == truth
    named = table.rename(columns=lambda c: c if c == "label" else f"pixel{c}").sort_index(axis=1)
    assert from_text(tmp_path, named.to_csv()).id == truth


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_split_column(tmp_path, form):
    table = TABLE.assign(Split=["train", "Train", "val", "test"] * 5)
    getattr(table, f"to_{form}")(tmp_path / f"t.{form}")
    found = load(Data(tmp_path / f"t.{form}"))
    assert np.array_equal(found.x_test[:, :, 0, 0], X[3::4]) and len(found.y_train) == 10
    assert found.example_names("test")[:2] == ["row 3", "row 7"]
    assert "5 validation rows" in found.summary[-1]


@pytest.mark.parametrize("first", [0, 1, 0.0])
def test_splits_may_be_numbered_unless_they_could_be_folds(tmp_path, first):
    def split_as(numbers):
        return from_text(tmp_path, TABLE.assign(split=numbers).to_csv(index=False))

    found = split_as(np.repeat([0, 1, 2], [8, 2, 10]) + first)
    assert np.array_equal(found.x_test[:, :, 0, 0], X[10:]) and len(found.y_train) == 8
    assert any("taken as training, validation and test" in line for line in found.summary)
    for numbers in (np.arange(20) % 3, np.arange(20) // 16):
        with pytest.raises(InputError, match="Write train, test or val"):
            split_as(numbers + first)


def test_a_folder_of_tables(tmp_path):
    TABLE[:16].to_csv(tmp_path / "train.csv", index=False)
    TABLE[16:][["label", "mass", "width"]].to_csv(tmp_path / "test.csv", index=False)
    (tmp_path / "sample_submission.csv").write_text("id,label\n1,0\n")
    found = load(Data(tmp_path))
    assert np.array_equal(found.x_test[:, :, 0, 0], X[16:])
    assert found.example_names("test")[1] == "test.csv row 1"
    assert load(Data(tmp_path / "train.csv", test=tmp_path / "test.csv")).id == found.id
    TABLE[["mass", "label"]].to_csv(tmp_path / "test.csv")
    with pytest.raises(InputError, match=r"test\.csv: .* differ in 'width'"):
        load(Data(tmp_path))
    TABLE[["width", "mass"]].to_csv(tmp_path / "test.csv")
    assert "'test.csv' has no labels" in load(Data(tmp_path)).notes[0]


def test_a_hugging_face_repository(tmp_path):
    def shard(name, shades, labels, broken=False):
        cells = []
        for shade in shades:
            Image.new("L", (4, 4), shade).save(buffer := io.BytesIO(), "PNG")
            cells.append({"bytes": b"?" if broken else buffer.getvalue(), "path": None})
        info = json.dumps({"info": {"features": {"label": {"names": ["zebra", "no", "ant"]}}}})
        table = pa.table({"image": cells, "label": labels}, metadata={"huggingface": info})
        pq.write_table(table, tmp_path / "data" / f"{name}.parquet")

    (tmp_path / "data").mkdir()
    Image.new("L", (4, 4)).save(tmp_path / "banner.png")
    shard("train-00000-of-00002", [1, 2], [0, 2])
    shard("train-00001-of-00002", [3, 4], [2, 0])
    shard("validation-00000-of-00001", [5], [2])
    shard("test-00000-of-00001", [6, 7], [-1, -1])
    found = load(Data(tmp_path))
    assert found.classes == ("zebra", "ant") and list(found.y_train) == [0, 1, 1, 0]
    assert list(found.x_train[:, 0, 0, 0]) == [1, 2, 3, 4] and (found.x_test == 5).all()
    assert found.example_names("train")[3] == "data/train-00001-of-00002.parquet row 1"
    shard("validation-00000-of-00001", [5], [2], broken=True)
    with pytest.raises(InputError, match=r"validation-00000-of-00001\.parquet: row 0 can't be"):
        load(Data(tmp_path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV + "\n1,,0\n", "line 23 has no value in 'mass'"),
        (CSV + "1,heavy,0\n", "line 22, column 'mass', is 'heavy'"),
        (CSV + "1,inf,0\n", "line 22, column 'mass', is 'inf'"),
        (CSV + '1,"2,5",0\n', "line 22, column 'mass', is '2,5'"),
        (CSV + "1,2,\n", "line 22 has an empty label"),
        (CSV + "1,2,NA\n", "line 22 has an empty label"),
        (CSV + "1,2,0.5\n", "line 22 has the label 0.5"),
        (CSV + "1,2,Total\n", "line 22 has the label 'Total'"),
        ("a,letter\n1,x\n2,y\n3,x\n", "it has 'a', 'letter'"),
        (CSV + "1,2\n", "line 22 has 2 cells"),
        (CSV + "1,2,5,0\n", "line 22 has 4 cells"),
        ("a;label\n1.234;0\n5;1\n", "line 2, column 'a', is '1.234', which may have decimals"),
        ('a,label\n"1,234",0\n5,1\n' + "6,0\n7,1\n", "line 2, .* may have decimals"),
        ("a,label\n$1,0\n$2,1\n$3,0\n$5,1\n", r"column 'a', is '\$"),
        (CSV.replace("width", "Class"), "any of 'Class', 'label'"),
        (CSV.replace("width", "mass"), "two columns are named 'mass'"),
        (CSV.replace("label", "kind"), "it has 'width', 'mass', 'kind'.*--label-column"),
        (CSV.replace(",1\n", ",0\n"), "single class"),
        ("file,width,label\na.png,3,0\nb.png,4,1\n", "names images, .* that weren't found"),
        ("word,label\na,0\nb,1\n", "no column of numbers"),
        (b"PK\3\4\0\0\x81\xff\n\0", "is binary"),
        ('a,note,label\n1,"two\nlines",0\n\n,x,1\n2,x,0\n3,x,1\n', "line 5 has no value in 'a'"),
        (CSV.replace(",1\n", ',"1\n', 1), "line 3 opens a quote"),
        (CSV + "1,#DIV/0!,0\n", "line 22 has no value in 'mass'"),
        ("a,label\n1,cat\n2,dog\n3,NA\n", "line 4 has an empty label"),
        (CSV.partition("\n")[2], "the names are column1 to column3"),
        ("a,label\n", "has no rows"),
        ("", "is empty"),
    ],
    ids=lambda _: "",
)
def test_a_bad_csv_file_is_refused_with_the_line(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"t\.CSV: .*{message}"):
        from_text(tmp_path, text)


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("mass", [1.0] * 19 + [None], "row 19 has no value in 'mass'"),
        ("mass", [[1, 2]] * 19 + [[1, None]], r"row 19 has no value in 'mass\[1\]'"),
        ("mass", [None] + [[1, 2]] * 19, "row 0 has no value"),
        ("mass", [[1, 2]] * 19 + [[1]], "row 19, column 'mass', isn't of row 0's shape"),
        ("mass", [1.0] * 19 + [np.inf], "row 19 is not finite"),
        ("label", ["a", "b", None, "a"] * 5, "row 2 has an empty label"),
        ("label", [[0, 1]] * 20, "labels are of type"),
    ],
)
def test_a_bad_parquet_file_is_refused_with_the_row(tmp_path, column, cells, message):
    pq.write_table(pa.table(TABLE.to_dict("list") | {column: cells}), tmp_path / "t.parquet", 8)
    with pytest.raises(InputError, match=rf"t\.parquet: .*{message}"):
        load(Data(tmp_path / "t.parquet"))


def test_a_huge_csv_file_is_refused_before_it_is_read_through(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "limit", lambda: 10**6)
    with pytest.raises(InputError, match=r"is read whole.* Parquet"):
        from_text(tmp_path, "a,label\n" + "1,0\n2,1\n" * 60_000 + "no\n")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress((tmp_path / "t.CSV").read_bytes()))
    with pytest.raises(InputError, match="is read whole"):
        load(Data(tmp_path / "t.csv.gz"))


@pytest.mark.parametrize(("name", "message"), [("t.parquet", "damaged"), ("t.pkl", "never loaded")])
def test_a_pickle_is_never_loaded(tmp_path, name, message):
    TABLE.to_pickle(tmp_path / name)
    with pytest.raises(InputError, match=message):
        load(Data(tmp_path / name))
