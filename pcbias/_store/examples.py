# ruff: noqa: I001
# fmt: off
from pcbias._store.datasets import CRITICAL  # noqa: F401  # moved
from pcbias._store.datasets import NEIGHBOURLY  # noqa: F401  # moved
from pcbias._store.datasets import as_columns  # moved
from pcbias._store.datasets import dataset_table  # noqa: F401  # moved
from pcbias._store.datasets import examples_table  # noqa: F401  # moved
from pcbias._store.datasets import is_filled  # noqa: F401  # moved
from pcbias._store.datasets import png  # noqa: F401  # moved
from pcbias._store.datasets import texts_table  # noqa: F401  # moved
from pcbias._store.datasets import names_of, with_columns


def renamed(examples, dataset):  # type: ignore[no-untyped-def]  # moved
    return with_columns(examples, as_columns(names_of(dataset)))
