"""What the terminal shows. Nothing here reads users' text as markup."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def _console() -> Console:
    width = None if sys.stdout.isatty() else 200
    return Console(file=sys.stdout, markup=False, highlight=False, emoji=False, width=width)


def say(text: str = "") -> None:
    print(text, flush=True)


def warn(text: str) -> None:
    print(f"Warning: {text}", file=sys.stderr, flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    """Columns after the first `text_columns` hold numbers."""
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for i, title in enumerate(header):
        is_text = i < text_columns
        grid.add_column(title, justify="left" if is_text else "right", overflow="fold")
    for row in rows:
        grid.add_row(*map(str, row))
    console = _console()
    with console.capture() as captured:
        console.print(grid)
    say("\n".join(line.rstrip() for line in captured.get().splitlines()))
