"""Works out what a file or a folder holds, and gives advice if it isn't a dataset."""

from collections import Counter
from pathlib import Path

from pcbias._base.errors import InputError
from pcbias._conditions.data import Data
from pcbias._data.readers import features
from pcbias._data.readers.files import TABLES, among, ends_in, entries, is_image, some, walk
from pcbias._data.readers.formats.npz import read_npy_files, read_npz
from pcbias._data.readers.image_folders import read_image_folder
from pcbias._data.readers.part import Part, Unlabelled
from pcbias._data.readers.splits import SPLIT_WORDS, TRAIN, read_splits, split_of
from pcbias._data.readers.tables import read_table, read_tables

# Files that are known not to be tables of text, with what to do about them.
_NOT_READ = {
    (".pkl", ".pickle", ".joblib", ".pt", ".pth"): (
        "Pickled objects are never loaded. Save the arrays as an .npz file, or a table as CSV."
    ),
    (".npy",): "An .npy file is one array, so give the folder that holds both x.npy and y.npy.",
    (".xls", ".ods", ".numbers"): "This kind of spreadsheet isn't read. Save it as .xlsx or CSV.",
    (".zip", ".tar", ".tgz", ".tar.gz", ".7z", ".rar"): "Unpack the archive, and give its folder.",
    (".arrow",): (
        "Open it with Hugging Face's datasets.load_from_disk, and give that to pcbias.Data."
    ),
    (".heic", ".heif", ".avif", ".dcm", ".svg", ".jp2"): "Convert the images to JPEG or PNG.",
    (".wav", ".mp3", ".flac", ".ogg", ".mp4", ".avi", ".mov"): (
        "Sound and video aren't read. Give their features, as a table or an .npz file."
    ),
    (".h5", ".hdf5", ".mat", ".feather", ".sav", ".dta", ".rds", ".rdata", ".sqlite", ".db"): (
        "Load it in Python, and give pcbias.Data the inputs and labels, or save it as CSV."
    ),
}
_TEXT_SUFFIXES = ("", ".txt", ".md", ".html", ".eml")
_TEXTS = (
    "Put the texts in a table, such as a CSV file with the columns text and label, and give it "
    "with --text-column text and --encoder."
)
_ANYTHING = "Give the path of a table or an .npz file, or a folder with each class's images."


def read_path(path: Path, data: Data, split: str | None) -> list[Part]:
    """`split` is None where the path is all that was given."""
    if path.is_dir():
        return _read_folder(path, data)
    if ends_in(path, (".npz",)):
        return [features.choose(part, data) for part in read_npz(path)]
    if is_image(path):
        raise InputError(f"{path}: it is one image. Give a folder with a folder for each class.")
    if advice := _advice(path):
        raise InputError(f"{path}: it can't be read as a dataset. {advice}")
    return [read_table(path, data, split)]


def _read_folder(root: Path, data: Data) -> list[Part]:
    files = list(walk(root))
    if any(map(is_image, files)):
        return read_image_folder(root, files, data)
    arrays, archives = among(files, (".npy",)), among(files, (".npz",))
    if tables := among(files, TABLES):
        try:
            return read_tables(root, tables, data)
        except Unlabelled:  # They may only describe the arrays beside them.
            if not arrays and not archives:
                raise
    if arrays or archives:
        parts = read_npy_files(root, arrays) if arrays else _read_archives(root, archives)
        return [features.choose(part, data) for part in parts]
    # Files of any other suffix are tables if their names are those of splits, as in train.txt.
    named = {
        file: SPLIT_WORDS.get(file.name.partition(".")[0].lower()) for file in entries(root)[1]
    }
    tables = [file for file, split in named.items() if split and not _advice(file)]
    if TRAIN in map(named.get, tables):
        return read_tables(root, tables, data)
    raise _not_a_dataset(root, files)


def _read_archives(root: Path, archives: list[Path]) -> list[Part]:
    if len(archives) == 1:
        return read_npz(archives[0])

    def read(file: Path) -> Part:
        part, *others = read_npz(file)
        if others:
            raise InputError(f"{file}: it has both splits, so give its own path.")
        return part

    return read_splits(root, {file: split_of(file.name) for file in archives}, read)


def _advice(file: Path) -> str | None:
    return next((text for suffixes, text in _NOT_READ.items() if ends_in(file, suffixes)), None)


def _not_a_dataset(root: Path, files: list[Path]) -> InputError:
    """The advice fits the commonest kind of file. In Hugging Face's folders, that is Arrow."""
    suffixes = Counter(file.suffix.lower() for file in files)
    usual = (
        ".arrow" if ".arrow" in suffixes else max(suffixes, key=suffixes.__getitem__, default="")
    )
    held = [file.relative_to(root) for file in files if file.suffix.lower() == usual]
    advice = _TEXTS if usual in _TEXT_SUFFIXES and len(held) > 2 else held and _advice(held[0])
    return InputError(
        f"{root}: it has no images, tables or arrays; it holds {some(held, 3) or 'nothing'}. "
        f"{advice or _ANYTHING} For other layouts, use Hugging Face's datasets.load_dataset, and "
        "give its result to pcbias.Data."
    )
