from pcbias._base.environment import cache_folder  # noqa: F401  # moved
from pcbias._base.environment import location_or_default  # noqa: F401  # moved
from pcbias._base.environment import preset_or_default  # noqa: F401  # moved
