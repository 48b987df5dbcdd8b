"""Lists folders, tells files apart by their suffixes, and reads them as text."""

import gzip
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from pcbias._base.errors import InputError, first_line
from pcbias._data import memory

CSV = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
PARQUET = (".parquet", ".parq", ".pq")
JSON_LINES = (".jsonl", ".jsonl.gz", ".ndjson")
EXCEL = (".xlsx",)
PLAIN_TEXT = (".txt", ".tab")
# In a folder with both, the second group is often a copy of the first, or no dataset at all.
MAIN_TABLES, OTHER_TABLES = CSV + PARQUET, JSON_LINES + EXCEL
TABLES = MAIN_TABLES + OTHER_TABLES
IMAGES = {  # By Pillow's name for the format.
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
}

_IMAGE_SUFFIXES = {suffix for suffixes in IMAGES.values() for suffix in suffixes}
_LITTER = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini", "icon\r"}
_COPIES = 6  # A table's text and cells take up to five times its size, and the rest needs room.
# Tried in order, where no byte-order mark says. Statistical detectors see too few letters in a
# table: charset-normalizer misread valid UTF-8, and chardet misread Windows-1252.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]


def ends_in(path: Path, suffixes: tuple[str, ...]) -> bool:
    return path.name.lower().endswith(suffixes) and not path.name.startswith("~$")  # Excel's lock.


def among(files: list[Path], suffixes: tuple[str, ...]) -> list[Path]:
    return [file for file in files if ends_in(file, suffixes)]


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES


def names_an_image(cell: str) -> bool:
    return f".{cell.rpartition('.')[2].lower()}" in _IMAGE_SUFFIXES and "." in cell[1:]


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2.png before 10.png."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folders and the files in a folder, in natural order, without hidden and system files."""
    try:
        with os.scandir(folder) as found:
            kept = [e for e in found if e.name[0] != "." and e.name.lower() not in _LITTER]
        kept.sort(key=lambda entry: natural(entry.name))
        return [Path(e) for e in kept if e.is_dir()], [Path(e) for e in kept if not e.is_dir()]
    except OSError as error:
        raise InputError(
            f"{folder}: can't be listed ({error.strerror}). Make it readable, or move it away."
        ) from error


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file under a folder. Links are followed, except back to a folder above."""
    if (real := folder.resolve()) not in above:
        folders, files = entries(folder)
        yield from files
        for inner in folders:
            yield from walk(inner, (*above, real))


def printable(name: object) -> str:
    """A file's name may hold bytes that are not UTF-8, which Parquet would refuse."""
    return str(name).encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def some(names: Sequence[object], most: int = 4) -> str:
    """The first few names, quoted for a message, and a count of the rest."""
    shown = ", ".join(repr(printable(name)) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def read_text(path: Path, encoding: str | None) -> tuple[str, tuple[str, ...]]:
    """The text, with Unix line ends, and a warning if its encoding is a guess."""
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(_content(path), user_encodings=[encoding] if encoding else _ENCODINGS)
    text = (decoded.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n")
    if decoded.original_encoding == (encoding or "utf-8") or decoded.detector.sniffed_encoding:
        return text, ()
    if encoding:
        raise InputError(f"{path}: isn't text in {encoding}. Correct --encoding.")
    word = re.search(r"[^\x00-\x7f][^\s,;|\"]{0,20}", text)
    return text, (
        f"{path.name} isn't UTF-8, so it was read as {decoded.original_encoding}, which gives "
        f"{word and word[0]!r}. If that looks wrong, name its encoding, as in --encoding cp1251.",
    )


def check_text_size(path: Path, size: int, limit: int) -> None:
    """Refuses a table whose text, of `size` bytes, wouldn't fit in `limit` bytes of memory."""
    if size > limit // _COPIES:
        raise InputError(
            f"{path}: a table of text is read whole, and this machine has memory for one of "
            f"{limit // _COPIES / 1e6:,.0f} MB. Save it as Parquet, of which --subsample N reads "
            "a part."
        )


def empty(path: Path) -> InputError:
    return InputError(f"{path}: is empty. Give a table with a row per example.")


def _content(path: Path) -> bytes:
    blocks: list[bytes] = []
    try:
        check_text_size(path, path.stat().st_size, limit := memory.limit())
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            while block := file.read(2**24):
                blocks.append(block)
                check_text_size(path, sum(map(len, blocks)), limit)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"{path}: can't be read ({cause}). Give a readable table.") from error
    if not blocks:
        raise empty(path)
    return b"".join(blocks)
