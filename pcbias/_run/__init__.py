"""From a sweep to a store: the plan, the executors and the Recorder."""
