"""Small pieces of the sentences that people read."""

from collections.abc import Iterable
from itertools import groupby


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def least_to_most(numbers: Iterable[int]) -> str:
    """Such as `4 to 10`, or `4` if they are all the same."""
    ordered = sorted(set(numbers))
    return f"{ordered[0]} to {ordered[-1]}" if len(ordered) > 1 else str(ordered[0])


def spans(members: list[int]) -> str:
    """Sorted indices in words, such as `members 0-4, 7`."""
    runs = [[m for _, m in run] for _, run in groupby(enumerate(members), lambda p: p[1] - p[0])]
    text = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"member{'s' * (len(members) != 1)} {text}"


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{seconds:02d}" if hours else f"{minutes}:{seconds:02d}"


def size(count: float) -> str:
    """Bytes, in MB or GB."""
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"
