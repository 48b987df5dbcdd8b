"""The LOC report of a store: `python analysis/loc.py [STORE]`."""

from pcbias.analysis._script import main

if __name__ == "__main__":
    main(__file__)
