"""Reduced precision, which is in the arithmetic alone: weights and data stay in float32."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from pcbias._base.errors import InputError
from pcbias._conditions.settings import Condition


def apply_precision(condition: Condition, device: torch.device) -> None:
    """Set torch's global switches, or refuse a precision that the device would ignore."""
    precision = condition.precision
    condition.check_device(on_gpu=device.type != "cpu")
    if device.type != "cuda":
        return
    if precision in ("tf32", "bfloat16") and torch.cuda.get_device_capability(device) < (8, 0):
        name = torch.cuda.get_device_name(device)
        raise InputError(f"precision={precision} needs an Ampere GPU or newer, not {name}.")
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
        cudnn.allow_tf32 = True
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
