"""One schema for all the files of a folder, with each file's own columns kept in its metadata.

Outside readers take a folder's schema from its first file, or demand that all agree. pcbias reads
each file as it was given, so that no condition's columns or types depend on another's.
"""

import base64

import pyarrow as pa

from pcbias._store.schemas import widened

_OWN = b"own_schema"


def aligned(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table as it is stored in a folder with this `common_schema`."""
    if table.schema == schema:
        return table
    own = base64.b64encode(table.schema.remove_metadata().serialize())
    metadata = (table.schema.metadata or {}) | {_OWN: own}
    return widened(table, schema).replace_schema_metadata(metadata)


def own_schema(stored: pa.Schema) -> pa.Schema:
    metadata = dict(stored.metadata or {})
    if _OWN not in metadata:
        return stored
    own = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(metadata.pop(_OWN))))
    return pa.schema([column for column in own if column.name in stored.names], metadata or None)


def restored(stored: pa.Table) -> pa.Table:
    """The inverse of `aligned`, for all of a file's columns or some."""
    own = own_schema(stored.schema)
    return stored if own == stored.schema else widened(stored, own)
