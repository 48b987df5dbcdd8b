"""One example of each kind of file, folder and source in memory that the manual says is read.

It uses documented names alone, so it holds however the source is arranged. Running this file
writes `pinned_files.json`. Do that only for a change that is meant to alter a `data_id`.

Values are whole numbers or quarters from a formula, and no image is resampled or lossy, so the ids
are the same on every machine. Each source has values of its own, so one sweep can read them all.
"""

import gzip
import hashlib
import io
import json
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from pcbias import Data, Grid, Sweep

PINS = Path(__file__).with_suffix(".json")
ROWS = 20
TREES = ["oak", "elm"] * (ROWS // 2)
NUMBERS = np.arange(ROWS) % 2
IDS = np.arange(ROWS) * 7 % ROWS * 13 + 5


class Sample:
    """A source's own values, and an empty folder to save them in."""

    def __init__(self, name, root):
        self.folder = root / name.replace(" ", "-")
        self.folder.mkdir()
        cells = (np.arange(ROWS * 48).reshape(ROWS, 48) + zlib.crc32(name.encode()) % 50_000) ** 3
        self.colour = (cells % 100_003 % 256).astype("u1").reshape(ROWS, 4, 4, 3)
        self.grey = self.colour[..., 0]
        self.x = (cells[:, :3] % 100_003 - 50_000) / 4
        self.table = pd.DataFrame(self.x, columns=["width", "mass", "age"]).assign(label=TREES)

    def csv(self, **options):
        return self.table.to_csv(**{"index": False, "lineterminator": "\n"} | options)

    def labelled(self, *names):
        return self.table.assign(label=list(names) * (ROWS // len(names)))

    def path(self, name):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def file(self, content, name="t.csv"):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        self.path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return self.path(name)

    def parquet(self, columns, name="t.parquet", classes=None):
        info = json.dumps({"info": {"features": {"label": {"names": classes}}}})
        table = pa.table(columns).replace_schema_metadata({"huggingface": info} if classes else {})
        pq.write_table(table, self.path(name), row_group_size=7)
        return self.path(name)

    def npz(self, name="t.npz", **arrays):
        np.savez(self.path(name), **arrays)
        return self.path(name)

    def images(self, pattern, pixels=None, mode=None, rows=range(ROWS), **options):
        """Saves an image for each row, and returns their names."""
        names = [pattern.format(row=row, label=TREES[row], split=_split(row)) for row in rows]
        for row, name in zip(rows, names, strict=True):
            image = Image.fromarray((self.colour if pixels is None else pixels)[row])
            (image.convert(mode) if mode else image).save(self.path(name), **options)
        return names

    def classes(self, pattern="{label}/{row}.png", *arguments, **options):
        self.images(pattern, *arguments, **options)
        return self.folder


def _split(row):
    return "train" if row < 14 else "test"


def _png(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def _grouped(s):
    return s.csv(sep=";", float_format="{:,.2f}".format)


def _encoded(encoding, *names):
    return lambda s: s.file(s.labelled(*names).to_csv(index=False).encode(encoding))


def _with(**columns):
    return lambda s: s.file(pd.DataFrame(columns).join(s.table))


def _workbook(s, table=None, **options):
    with pd.ExcelWriter(s.path("t.xlsx")) as book:
        pd.DataFrame({"About": ["Trees"]}).to_excel(book, sheet_name="Notes")
        (s.table if table is None else table).to_excel(book, sheet_name="Data", **options)
    return s.path("t.xlsx")


def _workbook_with_totals(s):
    totals = pd.DataFrame({"id": ["Total"], "mass": [s.table.mass.sum()]})
    table = pd.concat([pd.DataFrame({"id": IDS}).join(s.table), totals])
    return _workbook(s, table, index=False, startrow=2, startcol=1)


def _split_tables(s, test="test.csv", without=()):
    s.file(s.table[:14], "train.csv")
    s.file(s.table[14:].iloc[:, ::-1].drop(columns=list(without)), test)
    return s.folder


def _shards(s):
    images = [{"bytes": _png(pixels), "path": None} for pixels in s.colour]
    shards = {"train-00000-of-00002": (0, 8), "train-00001-of-00002": (8, 14), "test": (14, 20)}
    for name, (start, end) in shards.items():
        columns = {"image": images[start:end], "label": NUMBERS[start:end]}
        s.parquet(columns, f"data/{name}.parquet", classes=["oak", "elm"])
    return s.folder


def _npy_files(pattern):
    def save(s):
        for split, rows in (("train", slice(14)), ("test", slice(14, None))):
            np.save(s.path(pattern.format(split=split, key="X")), s.x[rows])
            np.save(s.path(pattern.format(split=split, key="y")), NUMBERS[rows])
        return s.folder

    return save


def _npz_files(s):
    s.npz("train.npz", x=s.x[:14], y=TREES[:14])
    s.npz("test.npz", x=s.x[14:], y=TREES[14:])
    return s.folder


def _turned(s):
    (exif := Image.Exif())[0x0112] = 6
    return s.classes(exif=exif)


def _transparent(s):
    return s.classes(pixels=np.concatenate([s.colour, s.grey[..., None] // 128 * 255], axis=3))


def _deep_colour(s):
    for row, pixels in enumerate(s.colour):
        samples = (pixels.astype("u2") * 200 + row).astype(">u2")
        s.file(b"P6 4 4 65535\n" + samples.tobytes(), f"{TREES[row]}/{row}.ppm")
    return s.folder


def _flat_jpegs(s):
    """JPEG keeps a picture of one shade exactly."""
    shades = s.grey[:, :1, :1] // 32 + np.arange(ROWS, dtype="u1")[:, None, None] * 10
    return s.classes("{label}/{row}.jpg", shades.repeat(4, 1).repeat(4, 2), quality=100)


def _imagefolder(form):
    def save(s):
        for split, rows in (("train", range(14)), ("test", range(14, ROWS))):
            names = [Path(name).name for name in s.images("{split}/{row}.png", rows=rows)]
            table = pd.DataFrame({"file_name": names, "label": [TREES[row] for row in rows]})
            lines = table.to_json(orient="records", lines=True)
            s.file(table if form == "csv" else lines, f"{split}/metadata.{form}")
        return s.folder

    return save


def _kaggle(s):
    s.images("{split}/{row:04}.png")
    s.file(pd.DataFrame({"id": range(14), "breed": TREES[:14]}), "train.csv")
    s.file(pd.DataFrame({"id": range(14, ROWS)}), "test.csv")
    s.file(pd.DataFrame({"id": range(14, ROWS), "breed": "oak"}), "sample_submission.csv")
    return s.folder


def _tiny_imagenet(s):
    s.images("train/{label}/images/{row}.png", rows=range(14))
    s.images("val/images/val_{row}.png", rows=range(14, ROWS))
    lines = (f"val_{row}.png\t{TREES[row]}\t0\t1\t2\t3\n" for row in range(14, ROWS))
    s.file("".join(lines), "val/val_annotations.txt")
    return s.folder


def _listed(s, name="labels.csv", pattern="images/{row}.png", given=None, **columns):
    table = pd.DataFrame({"file": s.images(pattern), "label": TREES, **columns})
    plain = name.endswith(".txt")
    s.file(table.to_csv(sep=" ", header=False, index=False) if plain else table, name)
    return s.path(given) if given else s.folder


def _image_folder(s):
    from torchvision.datasets import ImageFolder

    return ImageFolder(s.classes())


def _tensors(s, rows=slice(None), classes=("oak", "elm")):
    labels = [classes.index(name) for name in TREES[rows]]
    source = TensorDataset(torch.tensor(s.colour[rows]).permute(0, 3, 1, 2), torch.tensor(labels))
    source.classes = list(classes)
    return source


def _pixel_table(s, pixels, name="pixel{}"):
    table = pd.DataFrame(pixels.reshape(ROWS, -1)).rename(columns=name.format)
    return s.file(table.assign(label=TREES))


DELIMITED = {
    "csv": lambda s: s.file(s.csv()),
    "tsv": lambda s: s.file(s.csv(sep="\t"), "t.tsv"),
    "tab": lambda s: s.file(s.csv(sep="\t"), "t.tab"),
    "txt": lambda s: s.file(s.csv(), "t.txt"),
    "gzip": lambda s: s.file(gzip.compress(s.csv().encode()), "t.csv.gz"),
    "semicolons": lambda s: s.file(s.csv(sep=";")),
    "bars": lambda s: s.file(s.csv(sep="|")),
    "spaces after commas": lambda s: s.file(s.csv().replace(",", ", ")),
    "write table": lambda s: s.file(s.csv(sep=" ", index=True, index_label=False, quoting=2)),
    "all quoted": lambda s: s.file(s.csv(quoting=1)),
    "quoted remarks": _with(remark=['said "no",\nthen left'] * ROWS),
    "decimal commas": lambda s: s.file(s.csv(sep=";", decimal=",")),
    "quoted decimal commas": lambda s: s.file(s.csv(decimal=",")),
    "thousands": lambda s: s.file(_grouped(s)),
    "german thousands": lambda s: s.file(_grouped(s).translate(str.maketrans(",.", ".,"))),
    "windows line ends": lambda s: s.file(s.csv(lineterminator="\r\n")),
    "utf-8": _encoded("utf-8", "chêne", "дуб"),
    "utf-8 with a mark": _encoded("utf-8-sig", "chêne", "дуб"),
    "utf-16": _encoded("utf-16", "chêne", "дуб"),
    "utf-32": _encoded("utf-32", "chêne", "дуб"),
    "windows-1252": _encoded("cp1252", "chêne", "érable"),
    "latin-1": _encoded("latin-1", "Föhre", "Lärche"),
    "titles": lambda s: s.file("Trees of the north\nMeasured in May, 2024\n\n" + s.csv()),
    "padded title": lambda s: s.file("Trees;;;\n;;;\n" + s.csv(sep=";", decimal=",")),
    "blank rows": lambda s: s.file(s.csv().replace("elm\n", "elm\n\n,,,\n")),
    "comments": lambda s: s.file("# Trees\n" + s.csv() + "# The end\n"),
    "repeated header": lambda s: s.file(s.csv().replace("elm\n", "elm\nwidth,mass,age,label\n", 1)),
    "capitals": lambda s: s.file(s.table.rename(columns=str.upper)),
    "trailing commas": lambda s: s.file(s.csv().replace("\n", ",\n")),
    "totals": lambda s: s.file(s.csv() + "Total,12.5,7,\n"),
    "no header": lambda s: (s.file(s.csv(header=False)), {"label_column": "column4"}),
    "no header and decimal commas": lambda s: (
        s.file(s.csv(header=False, sep=";", decimal=",")),
        {"label_column": "column4"},
    ),
}

COLUMNS = {
    "saved index": lambda s: s.file(s.csv(index=True)),
    "index of r": _with(X=IDS),
    "identifier": _with(patient_id=IDS),
    "row numbers": _with(n=np.arange(ROWS) * 7 % ROWS + 1),
    "fold and other label": _with(fold=IDS % 3, coarse_label=NUMBERS),
    "text and dates": _with(remark=["fine"] * ROWS, seen=["2024-03-10"] * ROWS),
    "serial dates": _with(date=45352 + IDS % 30),
    "booleans": _with(alive=IDS % 3 == 0),
    "split column": _with(split=["train", "train", "train", "val", "test"] * 4),
    "target": lambda s: s.file(s.table.rename(columns={"label": "target"})),
    "y": lambda s: s.file(s.table.drop(columns="label").assign(y=NUMBERS * 8.0 + 2)),
    "codes": lambda s: s.file(s.labelled("01", "1")),
    "chosen columns": lambda s: (
        s.file(s.table.rename(columns={"label": "kind"})),
        {"label_column": "kind", "columns": ["age", "w*"]},
    ),
    "left out": lambda s: (s.file(s.table), {"leave_out": ["mass"]}),
    "incomplete": lambda s: (
        s.file(s.csv() + "1,NA,2,oak\n1,#DIV/0!,2,elm\n1,2,3,\n4,5,6,?\n"),
        {"drop_incomplete": True},
    ),
    "rare spelling": lambda s: s.file(s.csv().replace("oak", "OAK", 1)),
    "classes and subsample": lambda s: (
        s.file(s.labelled("ash", "elm", "fir", "oak")),
        {"classes": ["oak", "ash"], "subsample": 6},
    ),
    "copies": lambda s: s.file(pd.concat([s.table, s.table[:9]])),
    "categories": lambda s: s.file(pd.concat([(s.table.iloc[:, :3] > 0).join(s.table.label)] * 5)),
    "pixel columns": lambda s: _pixel_table(s, s.grey),
    "colour pixel columns": lambda s: _pixel_table(s, np.sort(s.colour, axis=3)),
    "numbered pixels": lambda s: (_pixel_table(s, s.grey, "f{}"), {"image_size": 4}),
}

TABLES = {
    "excel": lambda s: _workbook(s, index=False),
    "excel with totals": _workbook_with_totals,
    "json lines": lambda s: s.file(s.table.to_json(orient="records", lines=True), "t.jsonl"),
    "parquet": lambda s: s.parquet(s.table.set_index(IDS)),
    "parquet lists": lambda s: s.parquet({"x": s.x.tolist(), "z": IDS % 4, "label": NUMBERS}),
    "parquet nested": lambda s: s.parquet({"x": s.colour.tolist(), "label": TREES}),
    "parquet tensors": lambda s: s.parquet(
        {"x": pa.FixedShapeTensorArray.from_numpy_ndarray(s.colour), "label": TREES}
    ),
    "parquet shards of images": _shards,
    "tables by split": _split_tables,
    "validation table": lambda s: _split_tables(s, "dev.csv"),
    "unlabelled test table": lambda s: _split_tables(s, without=["label"]),
    "test table given": lambda s: (_split_tables(s) / "train.csv", {"test": s.path("test.csv")}),
}

ARRAY_FILES = {
    "npz": lambda s: s.npz(x=s.colour, y=NUMBERS, classes=["oak", "elm"]),
    "npz with splits": lambda s: s.npz(
        X_train=s.x[:14], Y_train=TREES[:14], X_test=s.x[14:], Y_test=TREES[14:]
    ),
    "npz with other keys": lambda s: s.npz(
        train_images=np.asfortranarray(s.grey[:14]),
        train_labels=NUMBERS[:14, None],
        val_images=s.grey[14:],
        val_labels=NUMBERS[14:, None],
    ),
    "npy files": _npy_files("{key}_{split}.npy"),
    "npy folders": _npy_files("{split}/{key}.npy"),
    "npz files": _npz_files,
}

IMAGES = {
    "class folders": lambda s: s.classes(),
    "split folders": lambda s: s.classes("pets/{split}/{label}/more/{row}.png"),
    "jpeg": _flat_jpegs,
    "bmp": lambda s: s.classes("{label}/{row}.bmp"),
    "gif": lambda s: s.classes("{label}/{row}.gif", s.grey),
    "tiff in cmyk": lambda s: s.classes("{label}/{row}.tif", mode="CMYK"),
    "webp": lambda s: s.classes("{label}/{row}.webp", lossless=True),
    "netpbm": lambda s: s.classes("{label}/{row}.pgm", s.grey),
    "transparent": _transparent,
    "16-bit grey": lambda s: s.classes(pixels=s.grey.astype("u2") * 200),
    "16-bit colour": _deep_colour,
    "turned": _turned,
    "cut to a square": lambda s: (s.classes(pixels=s.colour[:, :2]), {"image_size": 2}),
    "imagefolder csv": _imagefolder("csv"),
    "imagefolder jsonl": _imagefolder("jsonl"),
    "kaggle": _kaggle,
    "tiny imagenet": _tiny_imagenet,
    "list with no header": lambda s: _listed(s, "labels.txt"),
    "list with splits": lambda s: _listed(s, split=list(map(_split, range(ROWS)))),
    "list given": lambda s: _listed(s, given="labels.csv", width=4),
    "list with features": lambda s: _listed(s, mass=s.x[:, 0]),
    "features of a list": lambda s: _listed(s, given="labels.csv", mass=s.x[:, 0]),
    "list across folders": lambda s: _listed(
        s, pattern="{label}/{row}.png", label=["ash", "ash", "fir", "fir"] * 5
    ),
}

IN_MEMORY = {
    "arrays": lambda s: ((s.colour, NUMBERS), {}),
    "tensors": lambda s: ((torch.tensor(s.x), torch.tensor(NUMBERS)), {}),
    "lists": lambda s: ((s.x.tolist(), TREES), {}),
    "masked": lambda s: (
        (np.ma.masked_equal(s.x, s.x[3, 1]), TREES),
        {"drop_incomplete": True},
    ),
    "frames": lambda s: (
        (s.table.iloc[:14, :3].assign(row_id=IDS[:14]), s.table.label[:14]),
        {"test": (s.table.iloc[14:, 2::-1].assign(row_id=IDS[14:]), s.table.label[14:])},
    ),
    "pil images": lambda s: ((list(map(Image.fromarray, s.colour)), TREES), {}),
    "torch dataset": _tensors,
    "torch wrappers": lambda s: ConcatDataset(
        [Subset(_tensors(s), range(9, -1, -1)), _tensors(s, slice(10, None), ("elm", "oak"))]
    ),
    "torchvision folder": _image_folder,
    "digits": lambda s: ("digits", {"classes": [3, 5], "subsample": 20}),
}

SOURCES = DELIMITED | COLUMNS | TABLES | ARRAY_FILES | IMAGES | IN_MEMORY


def read_all(root):
    """For each source, its `data_id`, its classes and a hash of its examples' names."""
    datasets = []
    for name, save in SOURCES.items():
        saved = save(Sample(name, root))
        source, options = saved if isinstance(saved, tuple) else (saved, {})
        datasets.append(Data(source, name=name, **options))
    grid = Grid(dataset=datasets, depth=1, members=2, epochs=1, lr=0.01)
    quiet = {"inline": True, "report": False, "progress": False, "neighbours": False}
    with warnings.catch_warnings(action="ignore"):
        results = Sweep("files", quick=grid).run(store=root / "store", **quiet)
    examples = results.table("examples").sort_values(["split", "example"])
    return {
        name: {
            "data_id": rows.data_id.iloc[0],
            "classes": list(rows.sort_values("label").class_name.unique()),
            "names": hashlib.sha256("\n".join(rows.name).encode()).hexdigest()[:12],
        }
        for name, rows in examples.groupby("dataset", observed=True)
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        found = read_all(Path(folder))
    lines = (f" {json.dumps(name)}: {json.dumps(found[name])}" for name in SOURCES)
    PINS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
