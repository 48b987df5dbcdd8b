"""Parses the command line, and turns errors into messages and exit statuses."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from pcbias._base.defaults import location_or_default
from pcbias._base.errors import Error, refuse_windows
from pcbias._base.terminal import positive
from pcbias._base.termination import terminable
from pcbias._base.version import VERSION
from pcbias._cli import data_options
from pcbias._conditions.grid import PRESETS
from pcbias._sweep import CHECKPOINT_EVERY, PATIENCE, TARGET, Sweep

_STORE_HELP = "a folder, or s3://BUCKET/FOLDER (default: $PCBIAS_STORE, else ./results)"
_FORMATS = "as .parquet or .csv"


def main(
    argv: Sequence[str] | None = None, sweep: Sweep | None = None, analysis: str | None = None
) -> NoReturn:
    """Run a command. A sweep's own file passes the sweep, and an analysis script its name."""
    options = _parser(sweep).parse_args(argv, argparse.Namespace(analysis=analysis))
    resume = "Run the same command to resume." if options.command == "run" else ""
    try:
        refuse_windows()
        with terminable(resume):
            status = importlib.import_module(f"pcbias._cli.{options.command}").command(options)
    except Error as error:
        print(f"Error: {error}", file=sys.stderr)
        status = error.exit_status
    except BrokenPipeError:  # The reader has gone, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    except OSError as error:
        print(f"Error: {error}. Put that right, and run the same command.", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        print(f"\nInterrupted. {resume}".rstrip(), file=sys.stderr)
        status = 130
    sys.exit(status)


def _parser(sweep: Sweep | None) -> argparse.ArgumentParser:
    store = location_or_default()
    parser = argparse.ArgumentParser(
        prog="pcbias", description="Measure the order in which networks learn their examples."
    )
    parser.add_argument("--version", action="version", version=f"pcbias {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, on_store: bool = False) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if on_store:
            command.add_argument(
                "store", nargs="?", default=store, metavar="STORE", help=_STORE_HELP
            )
        return command

    run = add("run", "train what a sweep still lacks, then report")
    if sweep:
        run.prog = sys.argv[0]
        run.set_defaults(sweep=sweep)
    else:
        run.add_argument("sweep", metavar="SWEEP", help="a built-in sweep's name, or a .py file")
    _add_preset(run)
    _add_condition_options(run, store)
    run.add_argument(
        "--dry-run", action="store_true", help="list the conditions and their size, and stop"
    )
    run.add_argument("--inline", action="store_true", help="train in this process, with no Ray")
    run.add_argument(
        "--no-neighbours",
        "--no-neighbors",
        dest="neighbours",
        action="store_false",
        help="leave out the neighbour search, whose time grows with the square of the examples",
    )
    run.add_argument(
        "--checkpoint-every",
        metavar="SECONDS",
        type=positive,
        default=CHECKPOINT_EVERY,
        help="how much of a member's training a lost worker may cost (default: %(default)s)",
    )
    run.add_argument(
        "--patience",
        metavar="SECONDS",
        type=positive,
        default=PATIENCE,
        help="how long to wait when no worker takes a trial (default: %(default)s)",
    )

    predict = add("predict", "forecast a sweep, or one linear network, with no training")
    predict.add_argument("sweep", nargs="?", metavar="SWEEP", help="as for run")
    _add_preset(predict)
    _add_condition_options(predict, store)
    predict.add_argument(
        "--target", metavar="LOC", help=f"count the members for this (default: {TARGET})"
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
        help="of discriminability (default: 50)",
    )

    status = add("status", "count the members, and name the files at fault", on_store=True)
    status.add_argument(
        "--quick", action="store_true", help="check the sizes of large files, and not every byte"
    )

    status.add_argument(
        "--watch", action="store_true", help="follow the runs that are writing to it, to their end"
    )

    report = add("report", "write the statistics, figures and HTML report", on_store=True)
    report.add_argument(
        "--all-figures", action="store_true", help="draw every condition, however large the grid"
    )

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
        help="only cases so named; repeatable",
    )
    bench.add_argument("--out", metavar="FILE", help="write JSON here, and a plot beside it")
    bench.add_argument("--repeats", type=positive, default=3, help="default: 3")
    bench.add_argument("--threads", type=positive, default=1, help="default: 1, as in a sweep")
    return parser


def _add_preset(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--preset",
        metavar="|".join(PRESETS),
        help="the size of the study (default: $PCBIAS_PRESET, else quick)",
    )


def _add_condition_options(command: argparse.ArgumentParser, store: str) -> None:
    command.add_argument("--store", metavar="DIR|URI", default=store, help=_STORE_HELP)
    command.add_argument(
        "--set",
        metavar="KEY=V[,V...]",
        action="append",
        default=[],
        help="fix a setting, or make it an axis of the grid; repeatable",
    )
    data_options.add(command)
