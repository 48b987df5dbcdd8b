"""The options that say which data to use, and how to read them."""

import argparse
from argparse import Namespace

from pcbias._base.terminal import positive
from pcbias._conditions.data import OPTIONS


def add(command: argparse.ArgumentParser) -> None:
    data = command.add_argument_group("data")
    data.add_argument(
        "--dataset",
        metavar="NAME|PATH",
        help="a built-in name, a folder, an .npz file, or a table such as a CSV file",
    )
    data.add_argument("--classes", metavar="A,B[,...]", help="keep only these classes")
    data.add_argument("--subsample", metavar="N", type=positive, help="keep N training examples")
    data.add_argument("--image-size", metavar="N", type=positive, help="make images N by N")
    data.add_argument("--label-column", metavar="NAME", help="the column of a table's labels")
    data.add_argument("--columns", metavar="A[,...]", help="use only these columns as inputs")
    data.add_argument("--leave-out", metavar="A[,...]", help="ignore these columns")
    data.add_argument(
        "--drop-incomplete",
        action="store_true",
        default=None,
        help="drop the rows that lack a value, a label or an image",
    )
    data.add_argument(
        "--encoder",
        metavar="NAME|PATH",
        help="train on the embeddings of this frozen Hugging Face model",
    )
    data.add_argument("--text-column", metavar="NAME", help="the column of texts for the encoder")


def given(options: Namespace) -> dict[str, object]:
    """The fields of `Data` that the command line gives."""
    found = {key: getattr(options, key) for key in OPTIONS}
    lists = ("classes", "columns", "leave_out")
    return {
        key: value.split(",") if key in lists else value
        for key, value in found.items()
        if value is not None
    }
