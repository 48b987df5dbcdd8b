"""What every command shares: printing, and turning errors into messages and exit statuses.

Nothing here reads users' text as markup.
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

from pcbias._base.environment import location_or_default
from pcbias._base.errors import Error, refuse_windows
from pcbias._base.garbage import seldom_collected
from pcbias._base.interruption import terminable

_MOST_LINES = 20


def exit_after(command: Callable[[], int], resumable: bool = False) -> NoReturn:
    """Run a command, and exit with its status. An expected error is shown with no traceback."""
    advice = "Run the same command to resume." if resumable else ""
    try:
        refuse_windows()
        with terminable(advice), seldom_collected():
            status = command()
    except Error as error:
        print(f"Error: {error}", file=sys.stderr)
        status = error.exit_status
    except BrokenPipeError:  # The pipe's reader has gone, as in `pcbias status | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    except OSError as error:
        print(f"Error: {error}. Put that right, and run the same command.", file=sys.stderr)
        status = 1
    except KeyboardInterrupt:
        print(f"\nInterrupted. {advice}".rstrip(), file=sys.stderr)
        status = 130
    sys.exit(status)


def add_store(parser: argparse.ArgumentParser, as_option: bool = False) -> None:
    """The argument that names the store: `--store`, or else a positional one."""
    about = "a folder, or s3://BUCKET/FOLDER (default: $PCBIAS_STORE, else ./results)"
    default = location_or_default()
    if as_option:
        parser.add_argument("--store", metavar="DIR|URI", default=default, help=about)
    else:
        parser.add_argument("store", nargs="?", metavar="STORE", default=default, help=about)


def add_report_options(parser: argparse.ArgumentParser) -> None:
    """The arguments of `pcbias report`."""
    add_store(parser)
    parser.add_argument(
        "--all-figures", action="store_true", help="also draw a figure of each condition"
    )


def positive(text: str) -> int:
    """The type of an option that takes a count."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number, 1 or more, not {text!r}")
    return int(text)


def say(text: str = "") -> None:
    print(text, flush=True)


def warn(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr, flush=True)


def say_some(lines: Sequence[str]) -> None:
    """The first lines of a list that has one for each condition."""
    for line in lines[:_MOST_LINES]:
        say(line)
    if len(lines) > _MOST_LINES:
        say(f"... and {len(lines) - _MOST_LINES:,} more conditions. The report lists them all.")


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """Columns after the first `text_columns` hold numbers."""
    from rich import box  # `--help` and `bench` do without rich.
    from rich.console import Console
    from rich.table import Table

    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for i, title in enumerate(header):
        is_text = i < text_columns
        grid.add_column(title, justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(str, row))
    width = None if sys.stdout.isatty() else 200
    console = Console(file=sys.stdout, markup=False, highlight=False, emoji=False, width=width)
    with console.capture() as captured:
        console.print(grid)
    say("\n".join(line.rstrip() for line in captured.get().splitlines()))
