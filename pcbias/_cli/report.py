"""`pcbias report`: write the report, and print its main results."""

import shlex
import shutil
import textwrap
from argparse import Namespace

from pcbias._cli import display
from pcbias._cli.display import say, warn
from pcbias._store.store import Store
from pcbias.analysis._findings import in_words
from pcbias.analysis._report import read_table, write_report
from pcbias.analysis._study import find_studies

_MOST_ROWS = 40


def command(options: Namespace) -> int:
    store = Store(options.store)
    for path in write_report(store, options.all_figures):
        warn(f"{store.files.where(path)} is damaged, and left out. Run its sweep again.")
    show_results(store)
    show_location(store)
    return 0


def show_results(
    store: Store, studies: set[tuple[str, str]] | None = None, conditions: set[str] | None = None
) -> None:
    """Print LOC and the findings, for all (sweep, data id) pairs and conditions or for some."""
    results = {row["condition"]: row for row in read_table(store, "loc") if row["split"] == "train"}
    findings = read_table(store, "findings")
    width = min(shutil.get_terminal_size((100, 0)).columns, 100)
    for study in find_studies(store):
        if studies is not None and (study.sweep, study.data_id) not in studies:
            continue
        ids = [id for id in study.conditions if id in results and id in (conditions or results)]
        say(f"\nSweep {study.title}: training split, N networks a side, 95% intervals")
        display.table(
            [*study.headings, "N", "LOC", "Fastest 20%"],
            (
                [
                    *study.cells(id),
                    (row := results[id])["n_per_side"],
                    in_words(row, "r"),
                    in_words(row, "r_fastest"),
                ]
                for id in ids[:_MOST_ROWS]
            ),
            text_columns=len(study.headings),
        )
        if len(ids) > _MOST_ROWS:
            say(f"... and {len(ids) - _MOST_ROWS:,} more conditions in the report.\n")
        for row in findings:
            if (row["sweep"], row["data_id"]) == (study.sweep, study.data_id):
                say(textwrap.fill(f"- {row['lead']}", width, subsequent_indent="  "))


def show_location(store: Store) -> None:
    say(f"\nMLflow: pcbias ui {shlex.quote(store.files.where())}")
    say(f"Report: {store.report.where('index.html')}")
