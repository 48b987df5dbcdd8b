"""A store's README.md, which explains it to a reader who has only pandas.

Its prose is readme_template.md, and its tables come from the schemas. It is the same in every store
of one release, so `collect` has nothing to merge.
"""

import contextlib
import functools
import pkgutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from string import Template

import pyarrow as pa

from pcbias._built_in import DERIVED_TABLES
from pcbias._conditions.condition import SETTINGS
from pcbias._store.files import Files
from pcbias._store.meanings import meaning_of
from pcbias._store.schemas import ABOUT_DATA, SCHEMAS, measurement_schemas

NAMES = "README.md", "README-pcbias.md"  # The second is for when the first is the user's.
_MAIN = "conditions", "members", "accessibility", "predictions", "early_predictions", "curves"


def write_readme(files: Files) -> None:
    """Bring it up to date, but never write over what a person wrote or edited. Hold the lock."""
    body = _body().encode()
    for name in NAMES:
        with contextlib.suppress(IsADirectoryError, PermissionError):
            try:
                found = files.read(name)
            except FileNotFoundError:
                found = _signed(b"")
            if found == _signed(stored := found.partition(b"\n")[2]):
                if stored != body:
                    files.write(name, _signed(body))
                return


def _signed(body: bytes) -> bytes:
    note = "pcbias keeps this file up to date, unless you edit it"
    return f"<!-- {note} ({zlib.crc32(body):08x}). -->\n".encode() + body


@functools.cache
def _body() -> str:
    stored = SCHEMAS | measurement_schemas()
    stored = {name: stored[name] for name in _MAIN if name in stored} | stored
    derived = pkgutil.resolve_name(DERIVED_TABLES)().values()
    others = [name for name in SCHEMAS["conditions"].names if name not in SETTINGS]
    return Template(Path(__file__).with_name("readme_template.md").read_text("utf-8")).substitute(
        not_settings=others,
        stored=_sections(stored),
        about_data=_columns(ABOUT_DATA),
        reported=_sections({f"report/{t.name}.parquet": t.schema for t in derived if t.in_report}),
        computed=_sections({t.name: t.schema for t in derived if not t.in_report}),
    )


def _sections(schemas: Mapping[str, pa.Schema]) -> str:
    return "\n\n".join(
        f"### {name}\n\n{meaning_of(schema)}.\n\n{_columns(schema)}"
        for name, schema in schemas.items()
    )


def _columns(schema: pa.Schema) -> str:
    rows = ((f"`{each.name}`", _kind(each.type), meaning_of(each)) for each in schema)
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows)
    return "| Column | Type | Meaning |\n|---|---|---|\n" + "\n".join(f"| {x} |" for x in lines)


def _kind(kind: pa.DataType) -> str:
    return f"list of {_kind(kind.value_type)}" if pa.types.is_list(kind) else str(kind)
