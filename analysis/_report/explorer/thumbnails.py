"""A dataset's training examples for the page: their names, and their pictures on a few sheets."""

import io

import pyarrow.compute as pc
from PIL import Image

from pcbias._store.store import Store
from pcbias.analysis._report.explorer.data import script

_ACROSS = 16  # A sheet has the square of this many pictures.
_TINY = 16  # Pixels across, at which JPEG's blocks would smear one picture into the next.


def example_files(store: Store, data_id: str) -> dict[str, bytes]:
    table = store.described("examples", data_id, ["split", "name", "thumbnail"])
    table, name = table.filter(pc.equal(table["split"], "train")), f"examples-{data_id}"
    classes = store.described("datasets", data_id)["classes"][0].as_py()
    about = {"names": table["name"].to_pylist(), "classes": classes, "sheets": None}
    if store.has("texts", data_id):
        about["texts"] = store.described("texts", data_id)["text"][: len(table)].to_pylist()
    files = {}
    if not table["thumbnail"].null_count:
        first = Image.open(io.BytesIO(table["thumbnail"][0].as_py()))
        width, height = first.size
        suffix, kind = ("png", "PNG") if min(first.size) <= _TINY else ("jpg", "JPEG")
        for number, start in enumerate(range(0, len(table), _ACROSS**2)):
            sheet = Image.new(first.mode, (_ACROSS * width, _ACROSS * height))
            for i, png in enumerate(table["thumbnail"].slice(start, _ACROSS**2).to_pylist()):
                corner = i % _ACROSS * width, i // _ACROSS * height
                sheet.paste(Image.open(io.BytesIO(png), formats=["PNG"]), corner)
            sheet.save(buffer := io.BytesIO(), kind, quality=92, subsampling=0)
            files[f"explorer/{name}-{number}.{suffix}"] = buffer.getvalue()
        about["sheets"] = {"across": _ACROSS, "suffix": suffix, "ratio": width / height}
    return files | dict([script(name, about)])
