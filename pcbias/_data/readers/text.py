"""Reads a file as text."""

import gzip
import zlib
from pathlib import Path

from pcbias._base.errors import InputError, first_line
from pcbias._data import memory

_COPIES = 6  # A table's text and cells take up to five times its size, and the rest needs room.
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


def largest_text() -> int:
    return memory.limit() // _COPIES


def too_large(path: Path) -> InputError:
    return InputError(
        f"{path}: a table of text is read whole, and this machine has memory for one of "
        f"{largest_text() / 1e6:,.0f} MB. Save it as Parquet, of which --subsample N reads a part."
    )


def _content(path: Path) -> bytes:
    blocks: list[bytes] = []
    try:
        if path.stat().st_size > (most := largest_text()):
            raise too_large(path)
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            while block := file.read(2**24):
                blocks.append(block)
                if sum(map(len, blocks)) > most:
                    raise too_large(path)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"{path}: can't be read ({cause}). Give a readable table.") from error
    if not blocks:
        raise InputError(f"{path}: is empty. Give a table with a row per example.")
    return b"".join(blocks)
