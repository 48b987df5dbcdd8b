"""The command line of `python analysis/NAME.py [STORE…]`."""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import NoReturn

from pcbias._base.environment import location_or_default
from pcbias._base.terminal import exit_after
from pcbias.analysis._claims.experiment import find


def main(file: str) -> NoReturn:
    name = Path(file).stem
    parser = argparse.ArgumentParser(
        description=f"run the experiment {name} on every condition of the stores that suits it",
        allow_abbrev=False,
    )
    parser.add_argument(
        "stores",
        nargs="*",
        metavar="STORE",
        help="a folder, or s3://BUCKET/FOLDER (default: $PCBIAS_STORE, else ./results)",
    )
    parser.add_argument(
        "--where",
        metavar="KEY=V[,V...]",
        type=_choice,
        action="append",
        default=[],
        help="only the conditions with one of these values of a setting, sweep or dataset; "
        "repeatable",
    )
    parser.add_argument(
        "--out", metavar="DIR", help=f"write to DIR/{name} (default: verdicts, in the first store)"
    )
    parser.add_argument(
        "--all-figures",
        action="store_true",
        help="also draw a figure of each condition, and those after the sixth of one name",
    )
    options, where = parser.parse_intermixed_args(), defaultdict[str, list[str]](list)
    for key, values in options.where:
        where[key] += values

    def command() -> int:
        from pcbias.analysis._report.judging import judge  # Every run imports this file.

        stores = options.stores or [location_or_default()]
        judge(find(name), stores, where, options.out, options.all_figures)
        return 0

    exit_after(command)


def _choice(text: str) -> tuple[str, list[str]]:
    key, _, values = text.partition("=")
    if not (key.strip() and values.strip()):
        raise argparse.ArgumentTypeError(f"takes KEY=VALUE or KEY=V1,V2, not {text!r}")
    return key.strip(), [value.strip() for value in values.split(",")]
