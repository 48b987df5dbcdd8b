"""`Sweep`, which joins a run to the analysis, the report and MLflow, from Python or a shell."""

from pcbias._sweep.options import CHECKPOINT_EVERY, TARGET  # noqa: F401  # moved
from pcbias._sweep.sweep import Suite, Sweep, plan_of  # noqa: F401  # moved
