"""The sizes of the large built-in datasets, which are known without a download."""

from pcbias._data.dataset import Outline

# Their classes are all of one size. ImageNet's have at most this many training images.
OUTLINES = {
    outline.name: outline
    for outline in (
        Outline("cifar10", (3, 32, 32), 10, 50_000, 10_000),
        Outline("cifar100", (3, 32, 32), 100, 50_000, 10_000),
        Outline("cats-and-dogs", (3, 32, 32), 2, 10_000, 2_000),
        Outline("small-mammals", (3, 32, 32), 5, 2_500, 500),
        Outline("stl10", (3, 96, 96), 10, 5_000, 8_000),
        Outline("imagenet20", (3, 64, 64), 20, 26_000, 1_000),
    )
}
