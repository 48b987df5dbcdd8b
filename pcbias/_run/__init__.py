"""From a sweep's grids to stored members: `plan`, `prepare`, `train`, and the `head` that commits.

It knows no experiment, report or MLflow. `_sweep/stages.py` joins it to those.
"""

from pcbias._base.errors import refuse_windows

refuse_windows()
