# ruff: noqa: I001
# fmt: off
from pcbias._store.running import Activity  # noqa: F401  # moved
from pcbias._store.running import Running

under_way = lambda files: Running(files).runs()  # noqa: E731  # moved
clear_stale = lambda files: Running(files).clear_stale()  # noqa: E731  # moved
withdraw = lambda files, token: Running(files).withdraw(token)  # noqa: E731  # moved
