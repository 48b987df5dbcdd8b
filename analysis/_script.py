"""What `python analysis/NAME.py [STORE]` does: write the report, and print that experiment."""

import argparse
from pathlib import Path
from typing import NoReturn

from pcbias._base.terminal import add_report_options, exit_after


def main(file: str) -> NoReturn:
    parser = argparse.ArgumentParser(
        description="write the store's report, and print this experiment's results",
        allow_abbrev=False,
    )
    add_report_options(parser)
    options = parser.parse_args()

    def command() -> int:
        from pcbias.analysis._report.overview import print_report  # Every run imports this file.

        print_report(options.store, options.all_figures, Path(file).stem)
        return 0

    exit_after(command)
