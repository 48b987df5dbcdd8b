"""Focal loss weighs the hard examples more. Do networks still learn in one order under it?

Run `python examples/own_loss.py`. Add `--set focal.gamma=0.5,5` for other values.
"""

import torch
from torch import nn

import pcbias


@pcbias.loss
def focal(logits: torch.Tensor, labels: torch.Tensor, *, gamma: float = 2.0) -> torch.Tensor:
    """Cross-entropy, scaled down where the network already gives the label a high probability."""
    surprise = nn.functional.cross_entropy(logits, labels, reduction="none")
    doubt = (1 - torch.exp(-surprise)).clamp(min=1e-6)  # At 0, a power under 1 has no gradient.
    return doubt**gamma * surprise


def small_cnn(shape: tuple[int, ...], classes: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(shape[0], 8, 3), nn.ReLU(), nn.Flatten(), nn.LazyLinear(classes))


sweep = pcbias.Sweep(
    "focal",
    quick=pcbias.Grid(
        dataset="digits",
        model=["mlp", small_cnn],
        loss=["cross-entropy", focal(gamma=[1, 3])],
        width=64,
        lr=0.02,
        epochs=10,
        members=8,
    ),
)

if __name__ == "__main__":
    sweep.main()
