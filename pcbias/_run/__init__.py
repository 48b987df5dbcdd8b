"""From a sweep to a store: the plan, the executors and the Recorder."""

from pcbias._base.errors import refuse_windows

refuse_windows()
