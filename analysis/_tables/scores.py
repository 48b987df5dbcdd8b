from pcbias.analysis._tables.derived.scores import (  # noqa: F401  # moved
    FROM_DATA,
    FROM_TRAINING,
    all_scores,
    condition_scores,
    scores,
)
