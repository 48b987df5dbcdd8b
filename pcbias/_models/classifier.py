"""What the families that `_training` trains have in common: their checks, cost and trainer."""

import importlib
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from pcbias._base.errors import InputError
from pcbias._conditions.settings import Condition
from pcbias._data.dataset import Outline
from pcbias._data.prepare import Prepared
from pcbias._measurements._measurement import Measurement
from pcbias._models.base import Cost, Family, whitening_warning

if TYPE_CHECKING:
    from pcbias._training.ensemble import Ensemble
    from pcbias._training.networks import Networks

_MULTIPLY_ADDS_PER_SECOND = 2e10
# Ten members lie in one file. A block that divides ten or is made of tens leaves whole files.
_STACK_SIZES = (1, 2, 5, 10, 20, 50)
_SMALL_TRIAL_BYTES = 2.5e9  # Four of these, each with its CUDA context, fit on a 16 GB card.


def networks_of(condition: Condition) -> "Networks":
    """The `networks` module in the folder of a classifier's family. It imports torch."""
    return importlib.import_module(f"pcbias._models.{condition.traits.family}.networks")


class Classifier(Family):
    def validate(self, condition: Condition, data: Outline | None) -> None:
        assert data is not None
        if condition.flip or condition.crop:
            require_images("flip or crop", "Leave those out", data)
        if condition.crop >= min(data.shape[1:]):
            raise InputError(
                f"crop={condition.crop} could shift an image of {data.name} out of view. Lower it."
            )

    def warnings(self, conditions: Sequence[Condition], data: Outline) -> Iterator[str]:
        return filter(None, (whitening_warning(condition, data) for condition in conditions))

    def trainer(
        self,
        condition: Condition,
        data: Prepared | None,
        members: Sequence[int],
        device: str,
        measurements: Sequence[Measurement],
    ) -> "Ensemble":
        from pcbias._training.ensemble import Ensemble

        assert data is not None
        return Ensemble(networks_of(condition), condition, data, members, device, measurements)


def require_images(what: str, remedy: str, data: Outline) -> None:
    if not data.is_image:
        raise InputError(
            f"{what} needs images, and {data.name} has plain rows of features. "
            f"{remedy}, or save the data as [n, height, width, channels]."
        )


class Size(NamedTuple):
    parameters: float
    multiply_adds: float  # In one example's forward pass.
    activations: float  # Of one example.

    def scaled(self, filters: float, area: float) -> "Size":
        """A convolutional network's, from its size at full width on a 32×32 image."""
        # Narrow convolutions wait on memory, so activations count towards the work.
        work = (self.multiply_adds * filters**2 + 50 * self.activations * filters) * area
        return Size(self.parameters * filters**2, work, self.activations * filters * area)


class ClassifierCost(Cost):
    @property
    @abstractmethod
    def size(self) -> Size: ...

    @property
    def steps(self) -> int:
        return self.condition.epochs * self.steps_per_epoch

    @property
    def seconds(self) -> float:
        c, data, steps = self.condition, self.data, self.steps_per_epoch
        parameters, forward, _ = self.size
        if c.linear:
            # A dense step's thin products wait on memory, which costs about two more vectors.
            vectors = min(data.classes + 2 * c.dense, c.batch_size)
            work = 3 * forward * vectors * steps + 40 * data.train * math.prod(data.shape)
        else:
            work = forward * (4 * data.train + data.test) + 30 * parameters * steps
        return c.epochs * (work / _MULTIPLY_ADDS_PER_SECOND + 2e-5 * steps)

    @property
    def memory(self) -> float:
        c = self.condition
        copies = 4 if c.optimizer == "adamw" else 3 if c.momentum else 2
        # An MLP's step holds its activations, their gradients and their signs.
        vectors = self.data.classes if c.linear else c.batch_size * (3 if c.dense else 1)
        activations = self.size.activations * vectors
        logits = 3 * self.data.classes * self.data.train  # With what recording makes of them.
        numbers = (activations + logits) * self._itemsize
        return copies * self.weight_bytes + numbers + self.prediction_bytes

    @property
    def shared_memory(self) -> float:
        """The inputs, and two masks of the labels."""
        data = self.data
        return (
            (data.train + data.test) * (math.prod(data.shape) + 2 * data.classes) * self._itemsize
        )

    @property
    def disk(self) -> float:
        return self.prediction_bytes + 20 * (self.data.train + self.data.test)

    @property
    def weight_bytes(self) -> float:
        return self.size.parameters * self._itemsize

    @property
    def prediction_bytes(self) -> float:
        """A bit for each example and epoch."""
        return (self.condition.epochs + 1) * (self.data.train + self.data.test) / 8

    def stack(self, on_gpu: bool) -> int:
        return 1

    def gpu_share(self, members: int) -> float:
        return 0.25 if self.shared_memory + self.gpu_memory(members) < _SMALL_TRIAL_BYTES else 1.0

    def gpu_memory(self, members: int) -> float:
        return members * self.memory

    @property
    def _itemsize(self) -> int:
        return 8 if self.condition.dtype == "float64" else 4


def largest_stack(most: float) -> int:
    return max(size for size in _STACK_SIZES if size == 1 or size <= most)
