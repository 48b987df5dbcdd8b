from pcbias._run.predict import forecast_sweep  # noqa: F401  # moved
