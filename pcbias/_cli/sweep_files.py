from argparse import Namespace

from pcbias._cli.run import find_sweep as find  # noqa: F401  # moved
from pcbias._sweep.options import settings_of


def overrides(assignments: list[str], dataset: str | None) -> dict[str, object]:  # moved
    return settings_of(Namespace(set=assignments, dataset=dataset))
