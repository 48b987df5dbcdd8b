import sys

from pcbias._conditions.user_code import calling
from pcbias._conditions.user_code.calling import Watch, watched  # noqa: F401  # moved

sys.modules[__name__] = calling  # moved: tests set `watch.QUIET`
