"""Every experiment of both papers, as one run. Conditions that they share are trained once."""

from importlib import import_module

from pcbias._sweep.sweep import Suite
from pcbias.analysis._claims.experiment import PAPERS

sweep = Suite("paper", [import_module(f"pcbias.sweeps.{name}").sweep for name in PAPERS])

if __name__ == "__main__":
    sweep.main()
