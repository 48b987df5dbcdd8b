"""ELU by way of exp. On a CPU torch's own takes expm1, which can be ten times as slow."""

from typing import Any

import torch
from torch import Tensor, nn


class Elu(nn.ELU):
    """In place, so that its gradient comes from its output, with no exp."""

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu and input.element_size() >= 4:  # In bfloat16, exp − 1 keeps no digit.
            return _ByExp.apply(input)
        return super().forward(input)


class _ByExp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        below = x.clamp(max=0).exp_().sub_(1)
        context.mark_dirty(x.relu_().add_(below))
        context.save_for_backward(x)
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.elu_backward(gradient, 1, 1, 1, True, *context.saved_tensors)
