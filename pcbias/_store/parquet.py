"""A table as the bytes of a Parquet file, with two additions that other readers skip.

A checksum of the whole file. Parquet's own checksums cover the pages, but not their headers or the
footer. Ours lies between the last page and the footer, where no reader looks.

The table's own schema. pandas and its like need one schema for all the files of a folder, but a
condition's columns and types must not depend on another's. So a file may be stored in the folder's
schema, with its own in its metadata.
"""

import base64
import contextlib
import io
import zlib
from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from pcbias._base.errors import first_line
from pcbias._store.schemas import widened

_GROUP_BYTES = 2**26  # A row group is encoded in memory, at several times its size.
_MAGIC, _CHECKSUM_BYTES = b"pcbias\x00\x01", 4
_OWN_SCHEMA = b"own_schema"


class Unreadable(Exception):
    """The bytes aren't the Parquet file that was expected."""


def encode(table: pa.Table) -> bytes:
    buffer = io.BytesIO()
    # A dictionary costs time, and saves nothing, on measured values that never repeat.
    measured = pa.float32(), pa.large_binary()
    repeating = [f.name for f in table.schema if not (f.type in measured or f.type.num_fields)]
    pq.write_table(
        table,
        buffer,
        row_group_size=max(1, len(table) * _GROUP_BYTES // max(table.nbytes, _GROUP_BYTES)),
        compression="zstd",
        use_dictionary=repeating,
        write_page_checksum=True,
    )
    content = buffer.getbuffer()
    pages, footer = content[: _footer_start(content)], content[_footer_start(content) :]
    return b"".join([pages, _MAGIC, _checksum(pages, footer), footer])


@contextlib.contextmanager
def opened(content: bytes, required: Collection[str] = ()) -> Iterator[pq.ParquetFile]:
    """Raises Unreadable if a required column is absent, or if decoding fails inside the block."""
    try:
        reader = pa.BufferReader(content)
        file = pq.ParquetFile(reader, pre_buffer=False, page_checksum_verification=True)
        if required and (absent := set(required) - set(file.schema_arrow.names)):
            raise Unreadable(f"it has no column {min(absent)}")
        yield file
    except (OSError, UnicodeError, pa.ArrowException) as error:
        raise Unreadable(first_line(error)) from error


def decode(content: bytes, columns: list[str] | None = None) -> pa.Table:
    with opened(content) as file:
        return in_own_schema(file.read(columns, use_threads=False))


def is_intact(content: bytes) -> bool | None:
    """Whether every byte is as `encode` wrote it. None if no checksum can be found."""
    view = memoryview(content)
    footer = _footer_start(view)
    stated = footer - _CHECKSUM_BYTES
    if (magic := stated - len(_MAGIC)) < 0:
        return None
    marked = view[magic:stated] == _MAGIC
    matches = view[stated:footer] == _checksum(view[:magic], view[footer:])
    return (marked and matches) if marked or matches else None


def checksum_of(content: bytes) -> str:
    """The checksum that a file states."""
    footer = _footer_start(memoryview(content))
    return content[footer - _CHECKSUM_BYTES : footer].hex()


def _footer_start(content: memoryview) -> int:
    """A Parquet file ends with the footer, the footer's length and four magic bytes."""
    return len(content) - 8 - int.from_bytes(content[-8:-4], "little")


def _checksum(pages: memoryview, footer: memoryview) -> bytes:
    return zlib.crc32(footer, zlib.crc32(pages)).to_bytes(_CHECKSUM_BYTES, "little")


def in_folder_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table as it is stored in a folder whose files have this `common_schema`."""
    if table.schema == schema:
        return table
    own = base64.b64encode(pa.schema(f.remove_metadata() for f in table.schema).serialize())
    metadata = (table.schema.metadata or {}) | {_OWN_SCHEMA: own}
    return widened(table, schema).replace_schema_metadata(metadata)


def in_own_schema(stored: pa.Table) -> pa.Table:
    """The inverse of `in_folder_schema`, for all of a file's columns or some."""
    own = own_schema(stored.schema)
    return stored if own == stored.schema else widened(stored, own)


def own_schema(stored: pa.Schema) -> pa.Schema:
    metadata = dict(stored.metadata or {})
    if _OWN_SCHEMA not in metadata:
        return stored
    own = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(metadata.pop(_OWN_SCHEMA))))
    fields = {column.name: column for column in stored}  # With their meanings.
    kept = [fields[column.name].with_type(column.type) for column in own if column.name in fields]
    return pa.schema(kept, metadata or None)
