"""Train an ensemble of your own network: `python examples/own_network.py`.

For one of torchvision's, add `--set model=torchvision:resnet18`.
"""

from torch import nn

from pcbias import Grid, Sweep


def small_cnn(shape: tuple[int, ...], classes: int) -> nn.Module:
    channels, height, width = shape
    return nn.Sequential(
        nn.Conv2d(channels, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(8 * height * width, classes),
    )


sweep = Sweep(
    "own-network",
    quick=Grid(model=small_cnn, optimizer="adamw", lr=0.003, crop=1, epochs=5, members=4),
)

if __name__ == "__main__":
    sweep.main()
