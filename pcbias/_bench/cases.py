"""What is timed, and on what data."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pcbias._conditions.condition import Condition
from pcbias._data.dataset import Outline
from pcbias._data.prepare import Prepared
from pcbias._models.model import Cost


@dataclass(frozen=True)
class Case:
    """An ensemble to train. A slow side is timed on a part of it, and its time is scaled up."""

    name: str
    condition: Condition
    classes: int
    target: float  # The least ratio to the faster peer that pcbias should reach.
    members: int = 2
    examples: int = 10_000
    train_per_test: int = 5
    shape: tuple[int, ...] = (3, 32, 32)
    device: str = "cpu"
    own_share: float = 1.0  # Of both splits' examples.
    peer_share: float = 1.0
    peer_epochs: int = 1
    vmap_members: int = 100  # The most that vmap stacks. Activations must fit in memory.

    @property
    def cost(self) -> Cost:
        outline = Outline(self.name, self.shape, self.classes, *self._sizes(self.examples))
        return self.condition.part("model").cost(self.condition, outline)

    def part(self, share: float) -> int:
        """The training examples in a share of an epoch, which is a whole number of batches."""
        batch = self.condition.batch_size
        return min(self.examples, batch * math.ceil(share * self.examples / batch))

    def noise(self, examples: int) -> Prepared:
        """Random pixels, standardised. Speed depends on their being bytes, and on nothing else."""
        rng = np.random.default_rng(0)
        total = sum(self._sizes(examples))
        x = rng.integers(256, size=(total, math.prod(self.shape)), dtype=np.uint8)
        x = (x - np.float32(127.5)) / np.float32(73.9)
        y = rng.integers(self.classes, size=total)
        splits = x[:examples], y[:examples], x[examples:], y[examples:]
        return Prepared("bench", self.shape, self.classes, *splits)

    def _sizes(self, examples: int) -> tuple[int, int]:
        return examples, max(1, examples // self.train_per_test)


_WIDE = Condition.of(depth=5, epochs=3)

DIGITS = Case(
    "Linear, 2 layers of 128, digits, 100 members",
    Condition.of(width=128, epochs=10),
    classes=10,
    target=10,
    members=100,
    examples=1438,
    train_per_test=4,
    shape=(1, 8, 8),
    peer_epochs=10,
)
CASES = (
    Case(
        "Linear, 2 layers of 128, 2 classes",
        Condition.of(width=128, epochs=10),
        classes=2,
        target=45,
        members=10,
    ),
    Case(
        "Linear, 5 layers of 256, 2 classes",
        Condition.of(depth=5, width=256, epochs=10),
        classes=2,
        target=20,
        members=10,
        peer_share=0.5,
    ),
    Case("Linear, 5 layers of 1024, 2 classes", _WIDE, 2, target=18, peer_share=0.2),
    Case("Linear, 5 layers of 1024, 5 classes", _WIDE, 5, target=8, peer_share=0.2),
    Case(
        "Linear st-VGG, 5 classes",
        Condition.of(model="linear-stvgg", epochs=1),
        classes=5,
        target=12,
        peer_share=0.05,
    ),
    DIGITS,
    Case(
        "Linear, 5 layers of 1024, 100 classes",
        Condition.of(depth=5, epochs=1),
        classes=100,
        target=1,
        own_share=0.2,
        peer_share=0.2,
    ),
    Case(
        "MLP, 2 layers of 128, 2 classes",
        Condition.of(model="mlp", width=128, epochs=3),
        classes=2,
        target=1.5,
    ),
    replace(
        DIGITS,
        name="MLP, 2 layers of 128, digits, 100 members",
        condition=Condition.of(model="mlp", width=128, epochs=10),
        target=3,
    ),
    Case(
        "st-VGG, 5 classes",
        Condition.of(model="stvgg", epochs=3),
        classes=5,
        target=1,
        own_share=0.03,
        peer_share=0.03,
    ),
    Case(
        "GPU: 100 st-VGGs in TF32, small mammals",
        # The rate is low, so that none diverges on noise.
        Condition.of(model="stvgg", epochs=20, lr=0.001, precision="tf32"),
        classes=5,
        target=2,
        members=100,
        examples=2500,
        device="cuda",
        peer_epochs=2,
        vmap_members=10,
    ),
    Case(
        "GPU: 20 st-VGGs in bfloat16, small mammals",
        Condition.of(model="stvgg", epochs=20, lr=0.001, precision="bfloat16"),
        classes=5,
        target=5,
        members=20,
        examples=2500,
        device="cuda",
        peer_epochs=2,
        vmap_members=10,
    ),
    Case(
        "GPU: 100 linear, 5 layers of 1024, 5 classes",
        Condition.of(depth=5, epochs=50),
        classes=5,
        target=10,
        members=100,
        device="cuda",
        peer_epochs=2,
        vmap_members=50,
    ),
)
