"""Switches that training sets once, for the whole process."""

import ctypes
import functools
import platform

import torch

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


@functools.cache
def set_up_process() -> None:
    # glibc hands a step's activations back to the system, and the next step faults them in.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 2**25)  # The most that it allows.
        libc.mallopt(_TRIM_THRESHOLD, 2**29)
    # Newer torch sends some shapes on a GPU, a batch of one among them, to kernels that it builds
    # on first use. That fails on a host with no C compiler.
    if built_on_demand := getattr(torch.backends, "python_native", None):
        built_on_demand.disable_dispatch_keys("CUDA")
