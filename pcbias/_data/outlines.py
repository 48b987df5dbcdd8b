from pcbias._data.dataset import OUTLINES  # noqa: F401  # moved
