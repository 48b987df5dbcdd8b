"""`Sweep`, which joins a run to the analysis, the report and MLflow, from Python or a shell."""
