"""What `python analysis/NAME.py [STORE]` does: `pcbias report`, showing that experiment."""

import sys
from pathlib import Path
from typing import NoReturn


def main(file: str) -> NoReturn:
    from pcbias._cli.main import main

    main(["report", *sys.argv[1:]], analysis=Path(file).stem)
