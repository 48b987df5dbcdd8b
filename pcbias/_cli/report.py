"""`pcbias report`: write the report, and print its main results."""

import shlex
import shutil
import textwrap
from argparse import Namespace

from pcbias._cli import display
from pcbias._cli.display import say, warn
from pcbias._store.store import Store
from pcbias.analysis._claims.findings import in_words, tally, with_bounds
from pcbias.analysis._read.study import Study
from pcbias.analysis._report.folder import read_table, write_report

_MOST_ROWS = 40


def command(options: Namespace) -> int:
    store = Store(options.store)
    report = write_report(store, options.all_figures)
    for path in report.damaged:
        warn(f"{store.files.where(path)} is damaged, and left out. Run its sweep again.")
    studies = [study for study in report.studies if options.analysis in (None, study.analysis)]
    if options.analysis and not studies:
        warn(f"The store has no such experiment yet. `pcbias run {options.analysis}` runs it.")
    show_results(store, studies)
    show_location(store)
    return 0


def show_results(store: Store, studies: list[Study], conditions: set[str] | None = None) -> None:
    """Print these studies' results: LOC for all their conditions or for some, and the claims."""
    _show_loc(store, [study for study in studies if study.analysis == "loc"], conditions)
    ran = {(study.sweep, data_id) for study in studies for data_id in (study.data_id, None)}
    if claims := [r for r in read_table(store, "claims") if (r["sweep"], r["data_id"]) in ran]:
        display.table(
            ["Claim", "Part", "Data", "Verdict", "Paper", "Ours, with its 95% interval"],
            (
                [
                    *(row[key] or "" for key in ("claim", "part", "dataset", "verdict", "paper")),
                    with_bounds(row["measured"], row["low"], row["high"]),
                ]
                for row in claims
            ),
            text_columns=4,
        )
        say(f"{tally(claims)}. The report gives each one's rule and scale.")


def _show_loc(store: Store, studies: list[Study], conditions: set[str] | None) -> None:
    results = {row["condition"]: row for row in read_table(store, "loc") if row["split"] == "train"}
    findings = read_table(store, "findings")
    width = min(shutil.get_terminal_size((100, 0)).columns, 100)
    for study in studies:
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
