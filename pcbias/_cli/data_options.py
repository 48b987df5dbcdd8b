"""The options that say which data to use, and how to read them."""

import argparse
from argparse import Namespace

from pcbias._cli.values import positive
from pcbias._spec.data import OPTIONS


def add(command: argparse.ArgumentParser) -> None:
    data = command.add_argument_group("data")
    data.add_argument(
        "--dataset",
        metavar="NAME|PATH",
        help="a built-in name, a folder of images, or an .npz, CSV or Parquet file",
    )
    data.add_argument("--classes", metavar="A,B[,...]", help="keep only these classes")
    data.add_argument("--subsample", metavar="N", type=positive, help="keep N training examples")
    data.add_argument("--image-size", metavar="N", type=positive, help="make images N by N")
    data.add_argument("--label-column", metavar="NAME", help="the column of a table's labels")


def given(options: Namespace) -> dict[str, object]:
    """The fields of `Data` that the command line gives."""
    found = {key: getattr(options, key) for key in OPTIONS}
    found["classes"] = None if options.classes is None else options.classes.split(",")
    return {key: value for key, value in found.items() if value is not None}
