"""Reduced precision, which is in the arithmetic alone: weights and data stay in float32."""

import contextlib

import torch

from pcbias._base.errors import InputError
from pcbias._spec.settings import Condition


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
