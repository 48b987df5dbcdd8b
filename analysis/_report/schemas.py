from pcbias.analysis._tables.derived import (
    derived_tables,
    refuse_our_table_names,  # noqa: F401  # moved
)

SCHEMAS = {name: each.schema for name, each in derived_tables().items() if each.in_report}  # moved
