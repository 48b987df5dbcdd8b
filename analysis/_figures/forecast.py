from pcbias.analysis._claims.outputs import Rows
from pcbias.analysis._figures.forecasts import pictures
from pcbias.analysis._tables.derived.forecasts import ORDER_ACCOUNT


def outputs(evidence):  # moved
    yield Rows("order_account", ORDER_ACCOUNT.rows_of(evidence))
    yield from pictures(evidence)
