from typing import Any

Networks = Any  # moved
