"""AdamW, by torch's fused kernel. It counts steps on the device, so a CUDA graph can replay it."""

from typing import TYPE_CHECKING, Any

from pcbias._training.optimisers import Rate, optimiser

if TYPE_CHECKING:
    from torch import Tensor

_DEFAULTS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
}


@optimiser(slots=lambda _: 2, counts_steps=True, elementwise=True)
def adamw(
    gradients: list["Tensor"],
    parameters: list["Tensor"],
    memory: list[list["Tensor"]],
    lr: Rate,
    decay: float,
) -> None:
    import torch

    means, squares, steps = memory
    # The kernel walks through memory, so a gradient must be laid out as its parameter is.
    gradients = [
        g if g.stride() == p.stride() else torch.empty_like(p).copy_(g)
        for g, p in zip(gradients, parameters, strict=True)
    ]
    torch._foreach_add_(steps, 1)

    def update(targets: list["Tensor"], **factors: Any) -> None:
        torch._fused_adamw_(targets, gradients, means, squares, [], steps, **factors, **_DEFAULTS)

    if isinstance(lr, torch.Tensor) and lr.dtype != torch.float32:
        # The kernel takes such a rate in float32 alone. So it gives the step at a rate of one.
        moves = [torch.zeros_like(p) for p in parameters]
        update(moves, lr=1.0, weight_decay=0.0)
        torch._foreach_add_(moves, parameters, alpha=-decay)
        torch._foreach_add_(parameters, torch._foreach_mul(moves, lr))
    else:
        update(parameters, lr=lr, weight_decay=decay)
