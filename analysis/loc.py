"""The LOC report of a store: `python analysis/loc.py [STORE]`, the same as `pcbias report`."""

import sys

if __name__ == "__main__":
    from pcbias._cli.main import main

    main(["report", *sys.argv[1:]])
