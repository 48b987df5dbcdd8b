"""Writes `explorer/` in the report: the scripts of the interactive views, and the data they load.

A page that is opened from disk can load scripts, but can't fetch anything else. So each data file
is a script that passes one value to `pcbias.provide`.
"""

import functools
import io
import json
from concurrent.futures import ThreadPoolExecutor
from importlib import resources

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from pcbias._store.datasets import is_filled
from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias.analysis._claims.outputs import Review
from pcbias.analysis._report.content import Content
from pcbias.analysis._report.details import (
    MOST_EXAMPLES,
    all_detailed,
    details_of,
    in_memo,
    packed,
)
from pcbias.analysis._report.grid_data import grid_data
from pcbias.analysis._report.stamps import ReportWriter, Stamps
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.study import Study

_SCRIPTS = "core files plots study grid_plots grid condition examples compare review main"
_SCORES = "critical_pc", "discriminability"  # Those that come from the data alone.
_READERS = 2  # Threads. Each holds a file of members in memory.
_ACROSS = 16  # A sheet holds _ACROSS × _ACROSS thumbnails.
_START, _TEXTS_PER_FILE = 300, 500  # A table shows and searches the first characters of a text.
_TINY = 16  # Pixels across, at which JPEG's blocks would smear one thumbnail into the next.


def write_explorer(
    writer: ReportWriter, stamps: Stamps, content: Content, everything: bool
) -> None:
    """With `everything`, even the largest study has details for every condition."""
    if not content.explored:
        return
    web = resources.files(__package__) / "web"
    scripts = "\n".join((web / f"{name}.js").read_text("utf-8") for name in _SCRIPTS.split())
    plotly = resources.files("plotly") / "package_data/plotly.min.js"
    writer.write(
        {"explorer/explorer.js": scripts.encode(), "explorer/plotly.js": plotly.read_bytes()}
    )
    for evidence in content.explored:
        study, ids = evidence.study, list(evidence.summaries)
        examples, listed = study.data["train"], is_listed(evidence)
        if not (everything or all_detailed(len(ids), examples)):
            ids = study.focus(ids)
        about = {"examples": f"examples-{study.data_id}" if listed else None}
        writer.write(_data_file(f"study-{study.slug}", grid_data(content, evidence, ids) | about))
        if listed and not writer.keep(stamp := stamps.of("examples", stamps.of_data(study))):
            writer.write(_of_dataset(evidence.store, study.data_id), stamp)
        wanted = {id: stamps.of(in_memo(evidence.inventory, id, listed)) for id in ids}
        outdated = [id for id in ids if not writer.keep(wanted[id])]
        with ThreadPoolExecutor(_READERS) as threads:
            made = threads.map(functools.partial(_of_condition, evidence, listed=listed), outdated)
            for id, files in zip(outdated, made, strict=True):
                writer.write(files, wanted[id])
    for study, review in reviews(content):
        writer.write(_of_review(study, review))


def is_listed(evidence: Evidence) -> bool:
    """Whether the report has a file of the study's examples."""
    study = evidence.study
    described = evidence.inventory.has_examples(next(iter(study.rows.values())))
    return described and study.data["train"] <= MOST_EXAMPLES


def reviews(content: Content) -> list[tuple[Study, Review]]:
    listed = {evidence.study.slug for evidence in content.explored if is_listed(evidence)}
    parts = (part for part in content.assessments if part.study.slug in listed)
    return [(part.study, review) for part in parts for review in part.reviews]


def _of_review(study: Study, review: Review) -> dict[str, bytes]:
    scores, classes = review.scores, pa.array(study.data["classes"])
    columns = {key: scores[key] for key in ("place", "label", "held_out_confidence")}
    columns["suggested"] = pc.index_in(scores["suggested_class"], classes)
    about: Row = {key: packed(values.to_numpy()) for key, values in columns.items()}
    about |= {"flagged": pc.sum(scores["flagged"]).as_py() or 0}
    about |= {"examples": f"examples-{study.data_id}", "dataset": study.dataset}
    return _data_file(f"review-{review.condition}", about)


def _of_condition(evidence: Evidence, id: str, listed: bool) -> dict[str, bytes]:
    """A run under Ray has left them in the memo."""
    store, inventory, study = evidence.store, evidence.inventory, evidence.study
    name, stamp = in_memo(inventory, id, listed)
    if found := store.memo.get(name, stamp):
        store.memo.forget(name)
    else:
        own = study.conditions[id], evidence.summaries[id], len(study.data["classes"])
        found = details_of(store, inventory, id, *own, listed)
    return _data_file(f"condition-{id}", found)


def _of_dataset(store: Store, data_id: str) -> dict[str, bytes]:
    """The examples' names and scores, and their thumbnails pasted onto a few sheets.

    The training split comes first. Long texts are in files of their own, which load on demand.
    """
    table = store.table("examples", data_id, ["name", "thumbnail", *_SCORES])
    name, (data,) = f"examples-{data_id}", store.table("datasets", data_id).to_pylist()
    about: Row = {"names": table["name"].to_pylist(), "file": name, "sheets": None}
    about |= {"classes": data["classes"], "train": data["train"]}
    about["scores"] = {n: packed(table[n].to_numpy()) for n in _SCORES if is_filled(table[n])}
    files: dict[str, bytes] = {}
    if store.has("texts", data_id):
        texts = store.table("texts", data_id)["text"].to_pylist()
        about |= {"texts": [text[:_START] for text in texts], "textsPerFile": _TEXTS_PER_FILE}
        about["cut"] = packed(np.array([len(text) > _START for text in texts]), "u1")
        for number, start in enumerate(range(0, len(texts), _TEXTS_PER_FILE)):
            if max(map(len, own := texts[start : start + _TEXTS_PER_FILE])) > _START:
                files |= _data_file(f"{name}-texts-{number}", own)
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
        about["sheets"] = {"across": _ACROSS, "suffix": suffix, "width": width, "height": height}
    return files | _data_file(name, about)


def _data_file(name: str, value: object) -> dict[str, bytes]:
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return {f"explorer/{name}.js": f"pcbias.provide({json.dumps(name)},{text});\n".encode()}
