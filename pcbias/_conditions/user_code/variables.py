from pcbias._conditions.user_code.variables_read import set_variables  # noqa: F401  # moved
