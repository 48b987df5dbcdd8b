"""Starts the follower."""

import sys

from pcbias._base.garbage import seldom_collected

if __name__ == "__main__":
    with seldom_collected():
        from pcbias._mlflow.follower import main

        main(*sys.argv[1:])
