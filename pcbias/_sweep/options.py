"""The flags of `pcbias run` and `sweep.main()`. `pcbias predict` shares those of the conditions."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from pcbias._base.errors import InputError
from pcbias._base.terminal import add_store, positive
from pcbias._conditions.data import OPTIONS
from pcbias._conditions.grid import PRESETS

CHECKPOINT_EVERY, PATIENCE = 120, 1800  # Seconds.
TARGET = 0.95  # The LOC for which a forecast counts the members.
RUN_SUMMARY = "train what a sweep still lacks, then report"


def add_run_options(parser: ArgumentParser) -> None:
    add_condition_options(parser)
    parser.add_argument(
        "--dry-run", action="store_true", help="list the conditions and their size, and stop"
    )
    parser.add_argument("--inline", action="store_true", help="train in this process, with no Ray")
    parser.add_argument(
        "--neighbours",
        "--neighbors",
        action=BooleanOptionalAction,
        help="search for each example's neighbours, in time that grows with the square of the "
        "examples (default: if that is quick, or the sweep is about them)",
    )
    parser.add_argument(
        "--checkpoint-every",
        metavar="SECONDS",
        type=positive,
        default=CHECKPOINT_EVERY,
        help="how much of a member's training a lost worker may cost (default: %(default)s)",
    )
    parser.add_argument(
        "--patience",
        metavar="SECONDS",
        type=positive,
        default=PATIENCE,
        help="how long to wait when no worker takes a trial (default: %(default)s)",
    )


def add_condition_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--preset",
        metavar="|".join(PRESETS),
        help="the size of the study (default: $PCBIAS_PRESET, else quick)",
    )
    add_store(parser, as_option=True)
    parser.add_argument(
        "--set",
        metavar="KEY=V[,V...]",
        action="append",
        default=[],
        help="fix a setting, or make it an axis of the grid; repeatable",
    )
    _add_data_options(parser)


def _add_data_options(parser: ArgumentParser) -> None:
    data = parser.add_argument_group("data")
    data.add_argument(
        "--dataset",
        metavar="NAME|PATH",
        help="a built-in name, a folder, an .npz file, or a table such as a CSV file",
    )
    data.add_argument("--classes", metavar="A,B[,...]", help="keep only these classes")
    data.add_argument("--subsample", metavar="N", type=positive, help="keep N training examples")
    data.add_argument(
        "--subsample-seed",
        metavar="S[,...]",
        help="which draw of the subsample to use. Several are pooled in the report (default: 0)",
    )
    data.add_argument("--image-size", metavar="N", type=positive, help="make images N by N")
    data.add_argument("--label-column", metavar="NAME", help="the column of a table's labels")
    data.add_argument(
        "--group-column", metavar="NAME", help="a column of groups to follow, which is no input"
    )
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
    data.add_argument("--encoding", metavar="NAME", help="the encoding of a table that isn't UTF-8")
    data.add_argument(
        "--relabel",
        metavar="FILE",
        help="a table of name and label: those examples get that label, or are left out if it is "
        "empty",
    )


def settings_of(options: Namespace) -> dict[str, object]:
    """What `--set` and `--dataset` give, still as text. A key's later `--set` wins."""
    given: dict[str, object] = {}
    for assignment in options.set:
        key, equals, values = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes KEY=VALUE or KEY=V1,V2, not {assignment!r}.")
        given[key.strip()] = [value.strip() for value in values.split(",")]
    return given if options.dataset is None else given | {"dataset": options.dataset}


def data_of(options: Namespace) -> dict[str, object]:
    """The fields of `Data` that the command line gives."""
    found = {key: getattr(options, key) for key in OPTIONS}
    lists = ("classes", "columns", "leave_out", "subsample_seed")
    return {
        key: value.split(",") if key in lists else value
        for key, value in found.items()
        if value is not None
    }
