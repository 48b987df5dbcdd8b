"""Reads a folder of images per class."""

import filecmp
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcbias._data.readers.images import is_image, pictures
from pcbias._data.readers.listing import entries, printable, some, walk
from pcbias._data.readers.part import Part, Unlabelled


def class_folders(folder: Path) -> list[Path]:
    """The folders in it that hold images, at any depth."""
    return [inner for inner in entries(folder)[0] if any(map(is_image, walk(inner)))]


def read_classes(root: Path, folder: Path, only: Sequence[str] = ()) -> Part:
    """The class folders in `folder`, or `only` those. Examples are named from `root`."""
    folders, loose = entries(folder)
    found = {f.name: list(walk(f)) for f in folders if not only or f.name in only}
    copies, nesting = _nested(folder, found)
    found = {name: files for name, files in found.items() if name not in copies}
    images = {name: list(filter(is_image, files)) for name, files in found.items()}
    paths = [path for files in images.values() for path in files]
    left_out = {
        "files that aren't images of a known format": [
            path for files in found.values() for path in files if not is_image(path)
        ],
        "images that are in no class's folder": list(filter(is_image, loose)),
        "folders that repeat the other folders' images": [folder / name for name in copies],
        "folders with no images": [folder / name for name, files in images.items() if not files],
    }
    if not paths:
        others = [path.relative_to(folder) for path in (*loose, *folders)]
        raise Unlabelled(
            f"{folder}: it has no folders of images; it holds {some(others) or 'nothing'}. "
            "Put each class's images, as JPEG or PNG, in a folder that is named after the class."
        )

    def where(row: int) -> str:
        return printable(paths[row])

    return Part(
        printable(root),
        pictures(lambda rows: (paths[row] for row in rows), where),
        labels=np.repeat(list(map(printable, images)), list(map(len, images.values()))),
        test=np.zeros(len(paths), bool),
        name=lambda row: printable(paths[row].relative_to(root).as_posix()),
        where=where,
        notes=tuple(
            f"{what} were left out: {some([path.relative_to(root) for path in which])}."
            for what, which in left_out.items()
            if which
        ),
        doubts=tuple(
            f"the folder {printable(name)!r} may be no class, since it holds folders that are "
            "named like the others. If so, move it away."
            for name in nesting
        ),
    )


def _nested(folder: Path, found: dict[str, list[Path]]) -> tuple[list[str], list[str]]:
    """Folders whose own folders are named like the classes: those that are copies, and the rest.

    An archive that was unpacked twice leaves such a copy.
    """
    copies: list[str] = []
    others: list[str] = []
    for name, files in found.items():
        if len({inner.name for inner in entries(folder / name)[0]} & set(found) - {name}) > 1:
            twins = {path: folder / path.relative_to(folder / name) for path in files}
            same = (_same(path, twin) for path, twin in twins.items())
            (copies if 2 * sum(same) > len(files) else others).append(name)
    return copies, others


def _same(path: Path, twin: Path) -> bool:
    try:
        return filecmp.cmp(path, twin)
    except OSError:  # There is no twin, or reading the image will name the cause.
        return False
