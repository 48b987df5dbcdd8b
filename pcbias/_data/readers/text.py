"""Reads a file as text."""

import gzip
import zlib
from pathlib import Path

from pcbias._base.errors import InputError, first_line
from pcbias._data import memory

_COPIES = 5  # A table's bytes, text and cells together take up to this many times its size.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # In order, where no byte-order mark says.


def read_text(path: Path) -> tuple[str, tuple[str, ...]]:
    """The text, with Unix line ends, and a note if its encoding is a guess."""
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(_content(path), user_encodings=_ENCODINGS)
    text = (decoded.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n")
    note = (
        f"{path.name} isn't UTF-8, and was read as {decoded.original_encoding}. "
        "If its names look wrong, save it as UTF-8."
    )
    return text, (note,) if decoded.original_encoding in _ENCODINGS[1:] else ()


def check_size(path: Path, size: int) -> None:
    if size * _COPIES > (have := memory.limit()):
        raise InputError(
            f"{path}: a table of text is read whole, and this one is over a fifth of the "
            f"{have / 1e9:,.1f} GB of memory. Save it as Parquet, of which --subsample N reads "
            "only a part."
        )


def _content(path: Path) -> bytes:
    blocks: list[bytes] = []
    try:
        check_size(path, path.stat().st_size)
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            while block := file.read(2**24):
                blocks.append(block)
                check_size(path, sum(map(len, blocks)))
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"{path}: can't be read ({cause}). Give a readable table.") from error
    if not blocks:
        raise InputError(f"{path}: is empty. Give a table with a row per example.")
    return b"".join(blocks)
