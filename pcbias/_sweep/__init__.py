"""`Sweep`, which joins a run to the analysis, the report and MLflow, from Python or a shell."""

from pcbias._sweep.sweep import Sweep, plan_of  # noqa: F401  # moved
