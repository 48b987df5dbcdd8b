# fmt: off
from pcbias._store.commit import fingerprint  # noqa: F401  # moved
