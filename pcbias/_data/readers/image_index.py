"""Finds the image file that a table's cell names."""

import functools
import os
import unicodedata
from collections import defaultdict
from pathlib import Path

from pcbias._data.readers.images import is_image, names_an_image
from pcbias._data.readers.listing import walk
from pcbias._data.readers.splits import split_of


class ImageIndex:
    """The images under a folder, which is listed only when one is looked for."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @functools.cached_property
    def splits(self) -> dict[Path, str | None]:
        """Each image, with the split that the innermost of its folders names."""
        of = functools.cache(lambda folder: folder.relative_to(self._root).parts[::-1])
        named = functools.cache(lambda folder: next(filter(None, map(split_of, of(folder))), None))
        return {path: named(path.parent) for path in filter(is_image, walk(self._root))}

    @functools.cached_property
    def _split_names(self) -> set[str | None]:
        return set(self.splits.values())

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in self.splits:
            # Spreadsheets drop the zeros at the start of an id.
            bare = path.stem.lstrip("0") or "0" if path.stem.isdecimal() else path.stem
            for name in {_folded(path.name), _folded(path.stem), _folded(bare)}:
                found[name].append(path)
        return found

    def find(self, cell: str, beside: Path, split: str | None) -> list[Path]:
        """The files that fit best. `beside` is the table's folder, and `split` is the row's.

        A cell may lack the file's extension or its first folders, or start with the folders of
        another machine.
        """
        cell = cell.replace("\\", "/")
        *folders, name = [_folded(part) for part in cell.split("/") if part != "."] or [""]
        if names_an_image(cell) and os.path.isfile(beside / cell):
            return [Path(os.path.normpath(beside / cell))]
        found = [path for path in self._by_name.get(name, ()) if self._is_in(path, folders)]
        if split and split in self._split_names and not any(map(split_of, folders)):
            found = [path for path in found if self.splits[path] in (split, None)]
        if len(found) > 1:
            last = cell.rpartition("/")[2]
            found = [path for path in found if last in (path.name, path.stem)] or found
            found = [path for path in found if split and self.splits[path] == split] or found
            found = [path for path in found if path.is_relative_to(beside)] or found
        return found

    def name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._root)).as_posix()

    def _is_in(self, path: Path, folders: list[str]) -> bool:
        """Whether the shorter of the two lists of folders is the end of the other."""
        own = path.relative_to(self._root).parts[:-1] if folders else ()
        return all(a == _folded(b) for a, b in zip(folders[::-1], own[::-1], strict=False))


def _folded(name: str) -> str:
    """Windows and macOS take names that differ in letter case or in accents' spelling as one."""
    return unicodedata.normalize("NFC", name).casefold()
