"""AdamW, by torch's fused kernel. It counts steps on the device, so a CUDA graph can replay it."""

from typing import TYPE_CHECKING, Any

from pcbias._training.optimisers import optimiser

if TYPE_CHECKING:
    from torch import Tensor

_DEFAULTS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}


@optimiser(slots=lambda _: 2, counts_steps=True, elementwise=True)
def adamw(
    gradients: list["Tensor"],
    parameters: list["Tensor"],
    memory: list[list["Tensor"]],
    lr: float,
    decay: float,
) -> None:
    import torch
    from torch.optim.adamw import adamw as update

    means, squares, steps = memory
    # The kernel walks through memory, so a gradient must be laid out as its parameter is.
    gradients = [
        g if g.stride() == p.stride() else torch.empty_like(p).copy_(g)
        for g, p in zip(gradients, parameters, strict=True)
    ]
    update(parameters, gradients, means, squares, [], steps, lr=lr, weight_decay=decay, **_DEFAULTS)
