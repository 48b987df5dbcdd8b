from pcbias._training.device import gpu_obstacle as obstacle  # noqa: F401  # moved
