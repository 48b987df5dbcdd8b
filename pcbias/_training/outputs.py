"""Finds the logits in whatever a user's network returns. Sweeps and the Recorder share this."""

from collections.abc import Mapping

import torch
from torch import Tensor

from pcbias._base.errors import InputError


def output_rows(output: object, examples: int) -> Tensor:
    """[examples, outputs], from a tensor, its `.logits`, its `["logits"]` or a tuple's first item.

    Axes of length one may have been squeezed out, or left at the end by a pooling layer.
    """
    found = getattr(output, "logits", output)
    if isinstance(found, Mapping):
        if "logits" not in found and len(found) != 1:
            raise InputError(
                f"The network returns a dict of {', '.join(map(str, found))}. "
                'Name its class scores "logits".'
            )
        found = found["logits"] if "logits" in found else next(iter(found.values()))
    if isinstance(found, tuple | list) and found:
        found = found[0]
    if not isinstance(found, Tensor):
        raise InputError(f"The network must return logits, not a {type(found).__name__}.")
    by_example = examples == 1 or found.shape[:1] == (examples,)
    if not by_example or sum(side > 1 for side in found.shape[examples > 1 :]) > 1:
        raise InputError(
            f"The network must return logits [examples, classes], and for {examples} examples it "
            f"returns {list(found.shape)}."
        )
    return found.reshape(examples, -1)


def has_rival_logits(output: object) -> bool:
    """Whether a tuple has a later item of its first's shape, which could be the logits as well."""
    if not isinstance(output, tuple | list) or hasattr(output, "logits"):
        return False
    return any(isinstance(item, Tensor) and item.shape == output[0].shape for item in output[1:])


def by_class(logits: Tensor) -> Tensor:
    """[examples, classes]. A single logit is the log-odds of the second of two classes."""
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits


def sum_to_one(rows: Tensor, step: float = 0) -> bool:
    """Whether several outputs an example are a softmax's, to bfloat16's rounding.

    Each may also have been rounded to a multiple of `step`.
    """
    errors, most = (rows.float().sum(1) - 1).abs(), min(0.5, 0.01 + rows.shape[1] * step / 2)
    return rows.shape[1] > 1 and bool((rows >= 0).all() and (errors < most).all())
