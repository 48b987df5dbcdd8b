"""Errors that the command line shows as a message, with no traceback."""

import difflib
import re
import sys
from collections.abc import Iterable


class Error(Exception):
    """Something stopped the work. The message gives the cause and the remedy."""

    exit_status = 1


class InputError(Error, ValueError):
    """A setting, file or location that the user gave can't be used."""

    exit_status = 2


class Unsaveable(Exception):
    """No checkpoint can hold this network's state. The message is the warning to show."""


def unknown(kind: str, given: object, valid: Iterable[str]) -> InputError:
    """The error for a name outside a fixed list: the nearest match, then every choice."""
    choices = list(valid)
    near = difflib.get_close_matches(str(given).lower(), choices, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    listed = f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."
    return InputError(f"Unknown {kind} {given!r}.{hint} {listed}")


def refuse_windows() -> None:
    """Runs and servers need POSIX's file locks, signals and process groups."""
    if sys.platform == "win32":
        raise Error(
            "pcbias needs Linux or macOS. On Windows, install it and run it inside WSL, the "
            "Windows Subsystem for Linux, which `wsl --install` sets up."
        )


def first_line(error: object) -> str:
    """A library's exception, cut to fit inside one of our sentences, less any URL's password."""
    lines = str(error).strip().splitlines()
    return (
        re.sub(r"//[^/\s]*@", "//", lines[0])[:300].rstrip(".") if lines else type(error).__name__
    )
