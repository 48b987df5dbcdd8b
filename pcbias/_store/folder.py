# fmt: off
from pcbias._store.files import Folder  # noqa: F401  # moved
