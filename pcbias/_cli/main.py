"""The `pcbias` command: its flags are here, and each subcommand is the file of that name."""

import argparse
import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

from pcbias._base.terminal import add_report_options, add_store, exit_after, positive
from pcbias._base.version import VERSION
from pcbias._sweep.options import RUN_SUMMARY, TARGET, add_condition_options, add_run_options

_FORMATS = "as .parquet or .csv"


def main(argv: Sequence[str] | None = None) -> NoReturn:
    options = _parser().parse_args(argv)
    options.typed = ["pcbias", *(sys.argv[1:] if argv is None else argv)]

    def command() -> int:  # Each file is imported only for its own subcommand, to start quickly.
        return importlib.import_module(f"pcbias._cli.{options.command}").command(options)

    exit_after(command, resumable=options.command == "run")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="pcbias", description="Measure the order in which networks learn their examples."
    )
    parser.add_argument("--version", action="version", version=f"pcbias {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, on_store: bool = False) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if on_store:
            add_store(command)
        return command

    run = add("run", RUN_SUMMARY)
    run.add_argument("sweep", metavar="SWEEP", help="a built-in sweep's name, or a .py file")
    add_run_options(run)

    predict = add("predict", "forecast a sweep, or one linear network, with no training")
    predict.add_argument("sweep", nargs="?", metavar="SWEEP", help="as for run")
    add_condition_options(predict)
    predict.add_argument(
        "--target", metavar="LOC", help=f"count the members that reach this LOC (default: {TARGET})"
    )
    predict.add_argument("--out", metavar="FILE", help=f"each example's accessibility, {_FORMATS}")

    scores = add("scores", "write every example's scores under every condition", on_store=True)
    scores.add_argument("--out", metavar="FILE", required=True, help=_FORMATS)
    scores.add_argument("--sweep", metavar="NAME", help="only the conditions of its latest run")
    scores.add_argument(
        "--neighbours",
        "--neighbors",
        metavar="K",
        type=positive,
        help="the neighbours that discriminability counts (default: 50)",
    )

    status = add("status", "count the members, and name damaged files", on_store=True)
    status.add_argument(
        "--quick", action="store_true", help="check the sizes of large files, and not every byte"
    )
    status.add_argument(
        "--watch", action="store_true", help="follow the runs that are writing to the store"
    )

    add_report_options(add("report", "write the statistics, figures and HTML report"))

    ui = add("ui", "bring MLflow up to date, and serve it on loopback", on_store=True)
    ui.add_argument("--port", type=positive, default=5000, help="default: 5000")

    collect = add("collect", "merge one store into another, copying only what is new")
    collect.add_argument("source", metavar="SOURCE", help="the store to copy from")
    collect.add_argument("store", metavar="STORE", help="the store to add to, or to create")

    bench = add("bench", "time training against a plain PyTorch loop")
    bench.add_argument("--examples", type=positive, help="training examples, in every case")
    bench.add_argument(
        "--case",
        metavar="TEXT",
        action="append",
        default=[],
        help="only cases with this in their name; repeatable",
    )
    bench.add_argument("--out", metavar="FILE", help="write JSON here, and a plot beside it")
    bench.add_argument("--repeats", type=positive, default=3, help="default: 3")
    bench.add_argument("--threads", type=positive, default=1, help="default: 1, as in a sweep")
    return parser
