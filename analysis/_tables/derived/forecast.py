from pcbias.analysis._tables.derived.forecasts import FORECAST_COLUMNS, forecast_columns  # noqa: F401, I001  # moved
