"""Lists folders without the litter that editors and operating systems leave in them."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pcbias._base.errors import InputError

_LITTER = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini", "icon\r"}


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts 2.png before 10.png, as the rows that they were saved from."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folders and the files in a folder, in natural order."""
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
    """The first few, for a message."""
    shown = ", ".join(repr(printable(name)) for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
