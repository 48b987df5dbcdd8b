from pcbias.analysis._tables.derived.scores import FROM_HELD_OUT as NUMBERS  # noqa: F401  # moved
