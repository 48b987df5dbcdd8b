"""When a file's content was made. Its metadata says so, and a copy keeps that."""

import contextlib
import time

import pyarrow as pa

from pcbias._store.files import Damaged, Files

# The tables whose content doesn't follow from a file's name, since it has a user's names or code.
DATED = "assessments", "datasets", "conditions"
_MADE = b"made"
_ERA = 2**63  # Nanoseconds. No time on disk is later.


def after(*earlier: int) -> int:
    """Now, in nanoseconds since 1970. It follows these, even if another machine's clock is fast."""
    return max(time.time_ns(), 1 + max(earlier, default=0))


def made(files: Files, path: str, table: pa.Table) -> int:
    """Files that don't say come before all that do, in the order of their times on disk.

    Copying may reset those times, so the members that an assessment rests on count first.
    """
    with contextlib.suppress(KeyError, ValueError):
        return int((table.schema.metadata or {})[_MADE])
    members = table["members"][0].as_py() if path.startswith("assessments/") else 0
    return (members - _ERA) * _ERA + files.modified(path)


def dated(table: pa.Table, when: int) -> pa.Table:
    return table.replace_schema_metadata((table.schema.metadata or {}) | {_MADE: str(when)})


def successor(files: Files, path: str, table: pa.Table) -> pa.Table:
    """The table, dated after whatever it will replace."""
    with contextlib.suppress(Damaged):
        return dated(table, after(made(files, path, files.read_table(path))))
    return dated(table, after())
