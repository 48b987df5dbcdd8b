"""The device that trains: whether its GPU works, the precision, and torch's global switches.

Reduced precision is in the arithmetic alone. Weights and data stay in float32.
"""

import contextlib
import ctypes
import functools
import platform
import re
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional

from pcbias._base.errors import InputError, first_line
from pcbias._base.words import count
from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.calling import out_of_memory

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


@functools.cache
def gpu_obstacle() -> str | None:
    """Why this process can't train on its GPU, if it can't.

    It runs real kernels, since torch calls a card available even if it has no kernels for it.
    """
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return f"torch {torch.__version__} can't use CUDA there"
        try:
            square = torch.ones(8, 8, device="cuda")
            functional.conv2d(
                (square @ square)[None, None], square[None, None, :3, :3]
            ).sum().item()
        except (RuntimeError, AssertionError) as error:
            if "engine" not in str(error) and out_of_memory(error):  # The card is only busy.
                raise
            return f"torch {torch.__version__} can't run its kernels there ({first_line(error)})"
    return None


def device_for_tryouts() -> str:
    """Where the head calls a user's code: on its card, if that works and has room.

    Code that asks `torch.cuda.is_available()`, or names a device, can't run on the CPU beside one.
    """
    with contextlib.suppress(RuntimeError):
        if torch.cuda.is_available() and not gpu_obstacle():
            return "cuda"
    return "cpu"


def asks_for_gpu(error: BaseException) -> bool:
    """Whether the first cause of an error on the CPU names CUDA, in its text or in its line."""
    while error.__cause__:
        error = error.__cause__
    lines = [frame.line for frame in traceback.extract_tb(error.__traceback__)[-1:]]
    named = re.search(r"cuda|nvidia|\bgpu", f"{error} {lines}", re.IGNORECASE)
    return bool(named) and not isinstance(error, InputError)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"cpu ({platform.machine()}, {count(torch.get_num_threads(), 'thread')})"


@functools.cache
def set_up_process() -> None:
    """Switches that training sets once, for the whole process."""
    # glibc hands a step's activations back to the system, and the next step faults them in.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 2**25)  # The most that it allows.
        libc.mallopt(_TRIM_THRESHOLD, 2**29)
    # Newer torch sends some shapes on a GPU, a batch of one among them, to kernels that it builds
    # on first use. That fails on a host with no C compiler.
    if built_on_demand := getattr(torch.backends, "python_native", None):
        built_on_demand.disable_dispatch_keys("CUDA")


def apply_precision(condition: Condition, device: torch.device) -> None:
    """Set torch's global switches, or refuse a precision that the device would ignore."""
    precision = condition.precision
    condition.check_device(on_gpu=device.type != "cpu")
    if device.type != "cuda":
        return
    if precision in ("tf32", "bfloat16") and torch.cuda.get_device_capability(device) < (8, 0):
        name = torch.cuda.get_device_name(device)
        raise InputError(
            f"precision={precision} needs an Ampere GPU or newer, not {name}. "
            "Use --set precision=float32."
        )
    # Left alone, cuDNN rounds float32 to TF32.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.benchmark = True  # Shapes repeat for the whole run, so timing them pays.


@contextlib.contextmanager
def default_arithmetic() -> Iterator[None]:
    """torch's global switches as a new process has them. The caller's are put back afterwards.

    torch has two sets of switches for float32, and refuses to read the older once they disagree.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    newer = [backends, cudnn, backends.cuda.matmul, cudnn.conv, cudnn.rnn]
    newer += [mkldnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
    matmul, convolutions, tuned, before = "highest", True, cudnn.benchmark, []
    with contextlib.suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with contextlib.suppress(RuntimeError):
        convolutions = cudnn.allow_tf32
    for each in newer:  # Parents first, or a switch would report what it inherits.
        before.append(each.fp32_precision)
        each.fp32_precision = "none"
    dtype = torch.get_default_dtype()
    try:
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32, cudnn.benchmark = True, False
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.set_float32_matmul_precision(matmul)
        cudnn.allow_tf32, cudnn.benchmark = convolutions, tuned
        for each, value in reversed([*zip(newer, before, strict=True)]):
            each.fp32_precision = value


def layout(condition: Condition, device: torch.device) -> torch.memory_format:
    """oneDNN and tensor cores work with channels last. cuDNN's full-precision kernels don't."""
    full = device.type == "cuda" and condition.precision in ("float32", "float64")
    return torch.contiguous_format if full else torch.channels_last


def autocast(
    condition: Condition, device: torch.device
) -> contextlib.AbstractContextManager[object]:
    """For forward passes. A CUDA graph can't use autocast's cache of rounded weights."""
    if condition.precision != "bfloat16":
        return contextlib.nullcontext()
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
