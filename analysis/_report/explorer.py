"""Writes `explorer/` in the report: the scripts of the interactive views, and the data they load.

A page that is opened from disk can load scripts, but can't fetch anything else. So each data file
is a script that passes one value to `pcbias.provide`.
"""

import functools
import io
import json
from concurrent.futures import ThreadPoolExecutor
from importlib import resources

import pyarrow.compute as pc
from PIL import Image

from pcbias._conditions.rules import format_value
from pcbias._store.datasets import is_filled
from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias.analysis._report.content import Content
from pcbias.analysis._report.details import (
    MOST_EXAMPLES,
    all_detailed,
    details_of,
    in_memo,
    packed,
    rounded,
)
from pcbias.analysis._report.stamps import ReportWriter, Stamps
from pcbias.analysis._stats.interval import Interval, of_optional
from pcbias.analysis._tables.derived.conditions import counts
from pcbias.analysis._tables.evidence import Evidence

_SCRIPTS = "core", "plots", "grid", "examples", "main"
_SCORES = "critical_pc", "discriminability"  # Those that come from the data alone.
_READERS = 2  # Threads. Each holds a file of members in memory.
_ACROSS = 16  # A sheet holds _ACROSS × _ACROSS thumbnails.
_TINY = 16  # Pixels across, at which JPEG's blocks would smear one thumbnail into the next.


def write_explorer(
    writer: ReportWriter, stamps: Stamps, content: Content, everything: bool
) -> None:
    """With `everything`, even the largest study has details for every condition."""
    if not content.explored:
        return
    web = resources.files(__package__) / "web"
    scripts = "\n".join((web / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    plotly = resources.files("plotly") / "package_data/plotly.min.js"
    writer.write(
        {"explorer/explorer.js": scripts.encode(), "explorer/plotly.js": plotly.read_bytes()}
    )
    loc = content.table("loc").to_pylist()
    forecasts = {row["condition"]: row["r_forecast"] for row in loc if row["split"] == "train"}
    for evidence in content.explored:
        study, ids = evidence.study, list(evidence.summaries)
        examples = study.data["train"]
        listed = examples <= MOST_EXAMPLES and evidence.inventory.has_examples(study.rows[ids[0]])
        if not (everything or all_detailed(len(ids), examples)):
            ids = study.focus(ids)
        writer.write(_of_study(evidence, forecasts, ids, listed))
        if listed and not writer.keep(stamp := stamps.of("examples", stamps.of_data(study))):
            writer.write(_of_dataset(evidence.store, study.data_id), stamp)
        wanted = {id: stamps.of(in_memo(evidence.inventory, id, listed)) for id in ids}
        outdated = [id for id in ids if not writer.keep(wanted[id])]
        with ThreadPoolExecutor(_READERS) as threads:
            made = threads.map(functools.partial(_of_condition, evidence, listed=listed), outdated)
            for id, files in zip(outdated, made, strict=True):
                writer.write(files, wanted[id])


def _of_study(
    evidence: Evidence, forecasts: dict[str, float | None], detailed: list[str], listed: bool
) -> dict[str, bytes]:
    """Its axes, and each condition's final results. `listed` says that the examples have a file."""
    study, summaries, has_details = evidence.study, evidence.summaries, set(detailed)
    conditions = []
    for id, count in counts(evidence).items():
        row: Row = {"id": id, "name": study.name(id), "at": study.row_of(id), "results": {}}
        row |= {"counts": count, "detailed": id in has_details}
        row["seeds"] = repr(study.conditions[id].seeded_by)
        if summary := summaries.get(id):
            results = {"loc": summary.train.loc.interval, "fastest": summary.train.fastest.interval}
            results["forecast"] = of_optional(forecasts.get(id), None, None)
            for split, own in summary.splits.items():
                value, half = own.accuracy[-1], own.accuracy_half_width[-1]
                results[f"{split}_accuracy"] = Interval(value, value - half, value + half)
                results |= {"test_loc": own.loc.interval} if split == "test" else {}
            row["results"] = {key: rounded(each) for key, each in results.items()}
            row |= {"n": summary.train.loc.n_per_side, "caveat": summary.caveat}
        conditions.append(row)
    sound = [id for id in detailed if not summaries[id].caveat]
    about = {
        "title": study.title,
        "examples": f"examples-{study.data_id}" if listed else None,
        "axes": [[axis, list(map(format_value, study.values(axis)))] for axis in study.headings],
        "conditions": conditions,
        "focus": study.focus(sound or detailed, 2),
    }
    return _data_file(f"study-{study.slug}", about)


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
    """The training examples' names and scores, and their thumbnails pasted onto a few sheets."""
    table = store.table("examples", data_id, ["split", "name", "thumbnail", *_SCORES])
    table, name = table.filter(pc.equal(table["split"], "train")), f"examples-{data_id}"
    classes = store.table("datasets", data_id)["classes"][0].as_py()
    about: Row = {"names": table["name"].to_pylist(), "classes": classes, "sheets": None}
    about["scores"] = {n: packed(table[n].to_numpy()) for n in _SCORES if is_filled(table[n])}
    if store.has("texts", data_id):
        about["texts"] = store.table("texts", data_id)["text"][: len(table)].to_pylist()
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
    return files | _data_file(name, about)


def _data_file(name: str, value: object) -> dict[str, bytes]:
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return {f"explorer/{name}.js": f"pcbias.provide({json.dumps(name)},{text});\n".encode()}
