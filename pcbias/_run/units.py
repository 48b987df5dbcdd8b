from pcbias._run.block import Block, Spacing  # noqa: F401  # moved
from pcbias._run.ensemble import PlannedEnsemble  # noqa: F401  # moved
