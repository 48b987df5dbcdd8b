"""`pcbias report`: write the report, and print its main results."""

from argparse import Namespace

from pcbias.analysis._report.overview import print_report


def command(options: Namespace) -> int:
    print_report(options.store, options.all_figures)
    return 0
