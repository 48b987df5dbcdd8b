"""Reads a folder of images per class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcbias._data.readers.images import is_image, pictures
from pcbias._data.readers.listing import entries, printable, some, walk
from pcbias._data.readers.part import Part, Unlabelled


def holds_images(folder: Path) -> bool:
    return any(map(is_image, walk(folder)))


def read_classes(root: Path, folder: Path, only: Sequence[str] = ()) -> Part:
    """The class folders in `folder`, or `only` those. Examples are named from `root`."""
    folders, loose = entries(folder)
    found = {f.name: list(walk(f)) for f in folders if not only or f.name in only}
    images = {name: list(filter(is_image, files)) for name, files in found.items()}
    paths = [path for files in images.values() for path in files]
    left_out = {
        "files that aren't images of a known format": [
            path for files in found.values() for path in files if not is_image(path)
        ],
        "images that are in no class's folder": list(filter(is_image, loose)),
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
    )
