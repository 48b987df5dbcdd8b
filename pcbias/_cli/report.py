"""`pcbias report`: write the report, and print its main results."""

from argparse import Namespace

from pcbias.analysis._report.overview import (  # noqa: F401  # moved
    print_report,
    show_location,
    show_results,
)


def command(options: Namespace) -> int:
    print_report(options.store, options.all_figures, options.analysis)
    return 0
