"""Chooses how a block's networks take their steps, from their shapes and their device."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from pcbias._data.prepare import Prepared
from pcbias._spec.settings import Condition
from pcbias._training.steps.autograd import BuiltinCnn
from pcbias._training.steps.conv_linear import ConvLinear
from pcbias._training.steps.dense_linear import DenseLinear
from pcbias._training.steps.learner import Learner
from pcbias._training.steps.replay import Graphs, Replay
from pcbias._training.steps.side_by_side import SideBySide
from pcbias._training.steps.stacked import Stacked
from pcbias._training.steps.user_module import UserModule


def choose_learner(
    networks: list[nn.Sequential], condition: Condition, data: Prepared, device: torch.device
) -> Learner:
    if condition.network:  # It draws from torch's global generator, so it trains alone.
        (network,) = networks
        return UserModule(network, condition)
    # Class space passes K vectors through the layers where autograd passes B. It rounds in other
    # places than autocast does, so it isn't the bfloat16 run that was asked for.
    class_space = (
        condition.linear
        and 2 * data.classes <= condition.batch_size
        and condition.precision != "bfloat16"
    )
    if condition.dense:
        return (DenseLinear if class_space else Stacked)(networks, condition)
    kind = ConvLinear if class_space else BuiltinCnn
    members = [kind(network, condition, math.prod(data.shape)) for network in networks]
    return members[0] if len(members) == 1 else SideBySide(members, device)


def choose_step(
    learner: Learner, condition: Condition, data: Prepared, device: torch.device
) -> Callable[[Tensor, Tensor, float], None]:
    """A user's network may branch in Python, and a full batch is too large to copy for a graph."""
    if device.type == "cuda" and not condition.network and condition.batch_size < len(data.y_train):
        return Replay(learner, Graphs())
    return learner.step
