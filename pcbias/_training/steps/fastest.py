"""Picks the fastest step that a condition's parts allow. Every step gives the same results."""

import math
from typing import TYPE_CHECKING

from pcbias._conditions.condition import Condition
from pcbias._data.prepare import Prepared

if TYPE_CHECKING:
    import torch

    from pcbias._training.steps.learner import Learner

_MOST_FUSED = 12  # Classes, and layers. Past that, BLAS catches up or the kernel is slow to build.
_FEWEST_FUSED_STEPS = 100  # Fewer don't repay the building of the kernel.


def fastest_step(
    networks: "list[torch.nn.Sequential]", c: Condition, data: Prepared, device: "torch.device"
) -> "Learner":
    # A plan asks `fuses` what a block will cost, and must not wait for torch.
    from pcbias._training.kernels.products import kernels_available
    from pcbias._training.steps import (
        autograd,
        conv_linear,
        deferred,
        dense_linear,
        side_by_side,
        stacked,
        user_module,
    )

    assert len(networks) == 1 or not c.trains_alone
    if not c.part("model").layers:
        return user_module.UserModule(networks[0], c)
    if device.type == "cpu" and kernels_available() and fuses(c, data.classes, len(data.y_train)):
        from pcbias._training.steps.fused import FusedLinear  # It needs llvmlite.

        return FusedLinear(networks, c, data)
    in_class_space = _in_class_space(c, data.classes)
    if c.dense and c.part("optimizer").elementwise:
        windows = replays(c, len(data.y_train), device, deferred.WINDOW)
        if in_class_space and windows and deferred.repays(c, math.prod(data.shape), data.classes):
            return deferred.DeferredLinear(networks, c)
        return (dense_linear.DenseLinear if in_class_space else stacked.Stacked)(networks, c)
    kind = conv_linear.ConvLinear if in_class_space and c.convolutional else autograd.BuiltIn
    members = [kind(network, c, math.prod(data.shape)) for network in networks]
    return members[0] if len(members) == 1 else side_by_side.SideBySide(members, device)


def fuses(c: Condition, classes: int, examples: int) -> bool:
    """Whether the fused step suits it, on a CPU. A full batch is better shared by a stack."""
    parts = c.dense and c.part("loss").closed_form and c.part("optimizer").plain(c)
    plain = parts and _in_class_space(c, classes) and not (c.bias or c.flip or c.crop)
    small = max(classes, c.depth) <= _MOST_FUSED and c.batch_size < examples
    steps = c.steps or c.epochs * examples / c.batch_size
    return plain and small and steps >= _FEWEST_FUSED_STEPS


def replays(c: Condition, examples: int, device: "torch.device", steps: int = 1) -> bool:
    """Whether it trains by CUDA graphs, in epochs of more than so many steps.

    Code that isn't ours may branch in Python, which a graph can't repeat. A full batch has nothing
    to gain, since each of its steps is followed by a record, which waits for the card.
    """
    ours = bool(c.part("model").layers) and not c.runs_users_code
    ours = ours and not c.part("optimizer").needs_network
    return device.type == "cuda" and ours and c.rows_seen(examples) > steps * c.batch_size


def _in_class_space(c: Condition, classes: int) -> bool:
    """The class-space step passes K vectors through the layers, where autograd passes a batch.

    It rounds in other places than autocast does, so it wouldn't be the bfloat16 run asked for.
    """
    linear = c.linear and not c.part("optimizer").needs_network
    return linear and 2 * classes <= c.batch_size and c.precision != "bfloat16"
