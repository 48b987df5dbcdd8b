"""What the networks that `_training` trains have in common: their settings, checks and cost."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pcbias._base.errors import InputError
from pcbias._conditions.condition import Condition
from pcbias._data.dataset import Outline
from pcbias._data.prepare import Prepared
from pcbias._models.model import Cost, Model
from pcbias._theory.scales import initial_variance

if TYPE_CHECKING:
    from torch import nn

    from pcbias._training.ensemble import Ensemble

TRAINING = frozenset(
    {"sampler", "flip", "crop", "loss", "optimizer", "weight_decay", "epochs", "precision", "seed"}
    | {"steps", "lr", "schedule", "warmup", "lr_decay", "lr_decay_every", "convergence_every"}
    | {"vary"}
)
_MULTIPLY_ADDS_PER_SECOND = 2e10
# Ten members lie in one file. A block that divides ten or is made of tens leaves whole files.
_STACK_SIZES = (1, 2, 5, 10, 20, 50)
_SMALL_TRIAL_BYTES = 2.5e9  # Four of these, each with its CUDA context, fit on a 16 GB card.


def check_training(condition: Condition, data: Outline, members: int) -> None:
    if condition.vary == "order" and _has_one_order(condition, data):
        raise InputError(
            "With vary=order and a full batch, every member would be the same network. Lower "
            "batch_size, or leave vary out."
        )
    if condition.flip or condition.crop:
        require_images("flip or crop", "Leave those out", data)
    if condition.crop >= min(data.shape[1:]):
        raise InputError(
            f"crop={condition.crop} could shift an image of {data.name} out of view. Lower it."
        )


def _has_one_order(c: Condition, data: Outline) -> bool:
    """Whether training draws nothing that matters. A user's part might, and st-VGG has dropout."""
    random = c.flip or c.crop or c.runs_users_code or c.model == "stvgg" or c.holdout
    drawn = "random" in dict(c.further).values() or c.balance
    return (
        c.batch_size >= c.rows_seen(data.train)
        and bool(c.part("model").layers)
        and not (random or drawn)
    )


@dataclass(frozen=True, eq=False, repr=False)
class Classifier(Model):
    """Its function takes an example's shape and the number of classes, and returns the layers."""

    supplied = 2

    _: KW_ONLY
    classifier: bool = True
    takes: frozenset[str] = TRAINING | {"init", "init_scale"}
    check: Callable[[Any, Any, int], Iterable[str] | None] = check_training

    def build(
        self,
        condition: Condition,
        shape: tuple[int, ...],
        classes: int,
        rng: np.random.Generator,
        device: str = "cpu",
    ) -> "nn.Sequential":
        """A new network, from flat rows [n, q] to logits [n, K].

        It has uniform weights and zero biases, drawn in float32 so that all precisions start alike.
        """
        import torch
        from torch import nn

        (call,) = condition.calls("model")
        layers = call.load()(shape, classes)
        weighted = [layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d)]
        for layer in weighted:
            weight = layer.weight.detach()
            fan_in, fan_out = weight[0].numel(), weight[:, 0].numel()
            ends = layer is weighted[0], layer is weighted[-1]
            variance = initial_variance(condition, fan_in, fan_out, *ends)
            uniform = torch.from_numpy(rng.random(tuple(weight.shape), dtype=np.float32))
            weight.copy_(uniform.sub_(0.5).mul_(math.sqrt(12 * variance)))
            if layer.bias is not None:
                layer.bias.detach().zero_()
        return nn.Sequential(*layers).to(device, getattr(torch, condition.dtype))

    def trainer(
        self,
        condition: Condition,
        data: Prepared | None,
        members: Sequence[int],
        device: str = "cpu",
        measurements: Sequence[Any] = (),
    ) -> "Ensemble":
        from pcbias._models.user_tryout import try_on_card
        from pcbias._training.ensemble import Ensemble

        assert data is not None
        if device != "cpu":
            try_on_card(condition, data, measurements)
        return Ensemble(condition, data, members, device, measurements)


def classifier(**traits: Any) -> Callable[[Callable[..., Any]], Classifier]:
    return Classifier.declare(None, {}, traits)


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
        return self.condition.length(self.data.train)[1]

    @property
    def epochs(self) -> int:
        return self.condition.length(self.data.train)[0]

    @property
    def seconds(self) -> float:
        c, data, steps = self.condition, self.data, self.steps_per_epoch
        parameters, forward, _ = self.size
        if c.linear and not c.part("optimizer").needs_network:
            # A dense step's thin products wait on memory, which costs about two more vectors.
            vectors = min(data.classes + 2 * c.dense, c.batch_size)
            work = 3 * forward * vectors * steps + 40 * data.train * math.prod(data.shape)
        else:
            passes = 3 * c.rows_seen(data.train) + data.train + data.test
            work = forward * passes + 30 * parameters * steps
        overhead = 3e-4 if c.part("optimizer").needs_network else 2e-5  # Python's, for a step.
        return self.epochs * (work / _MULTIPLY_ADDS_PER_SECOND + overhead * steps)

    @property
    def memory(self) -> float:
        c = self.condition
        copies = 2 + c.part("optimizer").slots(c)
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
        """A bit for each example and epoch, and for up to ten early steps."""
        return (self.epochs + 11) * (self.data.train + self.data.test) / 8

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
