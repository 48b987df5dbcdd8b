from pcbias.analysis._tables.derived.forecasts import before_training, forecast_columns  # noqa: F401, I001  # moved


def stored(store, id):  # moved
    return store, id


def beside_result(stored, summary, split):  # moved
    return forecast_columns(*stored, summary, split)
