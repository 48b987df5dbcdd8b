"""`pcbias scores`: every example's scores under every condition, in one file."""

from argparse import Namespace
from collections.abc import Iterable, Iterator

import pyarrow as pa

from pcbias._base.terminal import say
from pcbias._cli.export import destination, export
from pcbias._store.store import Store
from pcbias._theory.example_scores import NEIGHBOURS
from pcbias.analysis._tables.derived.scores import all_scores
from pcbias.analysis._tables.selection import latest_run


def command(options: Namespace) -> int:
    path = destination(options.out)
    store = Store(options.store)
    scope = None if options.sweep is None else latest_run(store, options.sweep)
    tables = all_scores(store, scope, options.neighbours or NEIGHBOURS)
    rows = export(_noting_neighbours(tables), path)
    say(f"Wrote {rows:,} rows to {path}.")
    return 0


def _noting_neighbours(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    lacking = set()
    for table in tables:
        if table["discriminability"].null_count:
            lacking.add(table["dataset"][0].as_py())
        yield table
    if lacking:
        say(
            f"The column discriminability is empty for {', '.join(sorted(lacking))}. To fill it, "
            "run the sweep again with --neighbours, which trains nothing."
        )
