"""Do a residual network and a transformer learn the top principal components first?

Run `python examples/modern_networks.py`, on digits, or add `--preset cpu` for cats and dogs.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

import pcbias
from pcbias.analysis import Claim, Evidence, Interval, above

WIDTH = 16


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def resnet(shape: tuple[int, ...], classes: int) -> nn.Module:
    def half() -> list[nn.Module]:
        return [nn.BatchNorm2d(WIDTH), nn.ReLU(), nn.Conv2d(WIDTH, WIDTH, 3, padding=1)]

    blocks = Residual(*half(), *half()), nn.AvgPool2d(2), Residual(*half(), *half())
    return nn.Sequential(
        nn.Conv2d(shape[0], WIDTH, 3, 2, 1), *blocks, nn.Flatten(), nn.LazyLinear(classes)
    )


class Vit(nn.Module):
    def __init__(self, shape: tuple[int, ...], classes: int) -> None:
        super().__init__()
        patch, width = shape[1] // 4, 2 * WIDTH
        self.embed = nn.Conv2d(shape[0], width, patch, patch)
        self.places = nn.Parameter(0.2 * torch.randn(16, width))
        options = {"dropout": 0.0, "batch_first": True, "norm_first": True}
        layers = (nn.TransformerEncoderLayer(width, 2, 2 * width, **options) for _ in range(2))
        self.blocks, self.head = nn.Sequential(*layers), nn.Linear(width, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.blocks(self.embed(x).flatten(2).mT + self.places).mean(1))


def lead_of_top_pcs(jacobians: np.ndarray) -> float:
    """How much better members agree on the top PCs than on the lower half, by their mean cosine.

    `jacobians` is [members, classes, PCs].
    """

    def agreement(part: np.ndarray) -> float:
        rows = (part - part.mean(axis=1, keepdims=True)).reshape(len(part), -1)
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
        return float((rows @ rows.T)[np.triu_indices(len(rows), 1)].mean())

    pcs = jacobians.shape[2]
    return agreement(jacobians[:, :, : pcs // 20]) - agreement(jacobians[:, :, pcs // 2 :])


BIAS = Claim(
    "pc-bias",
    says="Networks come to agree on the top PCs of the raw data before the bottom ones.",
    statistic="The Jacobians' final agreement on the top 5% of PCs, less the lower half's",
    measure=lambda jacobians: Interval.jackknife(lead_of_top_pcs, jacobians),
    accept=above(0.05),
)


@pcbias.experiment(claims=[BIAS], measure=["convergence"])
def pc_bias(evidence: Evidence) -> Iterator[object]:
    """Do modern networks have the PC bias?"""
    for ensemble in evidence.ensembles(needs="convergence"):
        last = ensemble.read("convergence", "weights")[:, -1]
        yield BIAS.judge([ensemble], last, part=ensemble.name)


AXES = {"model": [resnet, Vit], "whiten": ["none", "zca"], "lr": 0.02, "momentum": 0.9}
pets = pcbias.Data("cats-and-dogs", image_size=16)
sweep = pcbias.Sweep(
    "modern",
    quick=pcbias.Grid(**AXES, epochs=5, members=4),
    cpu=pcbias.Grid(**AXES, dataset=pets, epochs=5, members=6),
    analysis=pc_bias,
)

if __name__ == "__main__":
    sweep.main()
