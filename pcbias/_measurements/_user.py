from pcbias._measurements._declaration import Measurement as UserMeasurement  # noqa: F401  # moved
from pcbias._measurements._declaration import measurement  # noqa: F401  # moved
from pcbias._measurements._snapshot import LABELS as BY  # noqa: F401  # moved
from pcbias._measurements._snapshot import Snapshot  # noqa: F401  # moved
