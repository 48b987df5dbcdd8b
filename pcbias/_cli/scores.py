"""`pcbias scores`: every example's scores under every condition, in one file."""

from argparse import Namespace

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
    rows = export(tables, path)
    say(f"Wrote {rows:,} rows to {path}.")
    return 0
