from pcbias._conditions.condition import (
    BY_CHANNEL,  # noqa: F401  # moved
    DEFAULTS,  # noqa: F401  # moved
    NO_DATA_ID,  # noqa: F401  # moved
    NO_DATA_NAME,  # noqa: F401  # moved
    OUTDATED,  # noqa: F401  # moved
    Condition,  # noqa: F401  # moved
    digest,  # noqa: F401  # moved
    parse,  # noqa: F401  # moved
)
from pcbias._conditions.condition import SETTINGS as RULES  # noqa: F401  # moved
