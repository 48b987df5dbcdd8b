"""`pcbias report`: write the report, and print its main results."""

import functools
import shlex
import shutil
import textwrap
from argparse import Namespace

from pcbias._cli import display
from pcbias._cli.display import say, warn
from pcbias._store.store import Store
from pcbias.analysis._report.folder import read_table, write_report
from pcbias.analysis._report.overview import overview
from pcbias.analysis._tables.study import Study


def command(options: Namespace) -> int:
    store = Store(options.store)
    report = write_report(store, options.all_figures)
    for fault in report.losses:
        warn(fault.in_words(store.files.where()))
    studies = [study for study in report.studies if options.analysis in (None, study.analysis)]
    if options.analysis and not studies:
        warn(f"The store has no such experiment yet. `pcbias run {options.analysis}` runs it.")
    show_results(store, studies)
    show_location(store)
    return 0


def show_results(store: Store, studies: list[Study]) -> None:
    width = min(shutil.get_terminal_size((100, 0)).columns, 100)
    for listing in overview(studies, functools.partial(read_table, store)):
        say(f"\n{listing.title}")
        display.table(listing.header, listing.rows, listing.text_columns)
        for line in listing.remarks:
            say(textwrap.fill(f"- {line}", width, subsequent_indent="  "))


def show_location(store: Store) -> None:
    location = shlex.quote(store.files.where())
    say("")
    if store.files.where().startswith("s3://"):
        say(f"A copy on your own machine: pcbias collect {location} results")
    say(f"MLflow: pcbias ui {location}")
    say(f"Report: {store.report.where('index.html')}")
