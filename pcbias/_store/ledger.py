# ruff: noqa: I001
# fmt: off
from pcbias._store.inventory import Inventory  # noqa: F401  # moved
from pcbias._store.schemas import Row  # noqa: F401  # moved
from pcbias._store.store import Store as Ledger  # noqa: F401  # moved
