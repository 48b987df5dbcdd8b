from pcbias._conditions.catalogue import built_in
from pcbias._conditions.condition import (
    DEFAULT_EXPERIMENT,  # noqa: F401  # moved
    FULL_BATCH,  # noqa: F401  # moved
    LEARNING_TABLES,  # noqa: F401  # moved
    RECORDED,  # noqa: F401  # moved
    TORCHVISION,  # noqa: F401  # moved
)

MODELS = built_in("model")  # moved
