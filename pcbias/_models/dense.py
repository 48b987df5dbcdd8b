"""Dense networks: linear, or with ReLUs."""

import functools
import itertools
import math
import re
from typing import TYPE_CHECKING, Any

from pcbias._base.errors import InputError
from pcbias._conditions.condition import Condition
from pcbias._conditions.rules import FLAG, Rule, Setting
from pcbias._models.classifier import ClassifierCost, Size, classifier, largest_stack
from pcbias._models.model import DEPTH
from pcbias._training.steps.fastest import fuses

if TYPE_CHECKING:
    from torch import nn

_STACK_BYTES = 8e6  # A stack that outgrows the cache is slower than its members one by one.
_TINY_STACK_BYTES = 3.6e6  # Past ten members, only networks that are mostly overhead still gain.
_GPU_STACK_BYTES = 5e8
_RECORD_BYTES = 1e8
_FUSED_STACK_BYTES = 6.4e7  # Its members take turns in the cache, and share only the recording.

_WIDTH = Rule(
    int, "a whole number, 1 or more (widths=512x256 gives one for each layer)", lambda v: v >= 1
)
_WIDTHS = Rule(
    str,
    "the hidden layers' widths joined by x, such as 512x256",
    lambda v: re.fullmatch(r"([1-9][0-9]{0,14}(x[1-9][0-9]{0,14})*)?", v),
)


class DenseCost(ClassifierCost):
    @property
    def size(self) -> Size:
        widths = (math.prod(self.data.shape), *self.condition.hidden, self.data.classes)
        parameters = sum(a * b for a, b in itertools.pairwise(widths))
        return Size(parameters, parameters, sum(widths[1:]))

    def stack(self, on_gpu: bool) -> int:
        c, data = self.condition, self.data
        parameters, _, activations = self.size
        per_example = math.prod(data.shape) + (0 if c.linear else 2 * activations)
        touched = 4 * (parameters + c.batch_size * per_example)
        recorded = 3 * self.prediction_bytes + 16 * data.classes * (data.train + data.test)
        on_cpu = max(min(10, _STACK_BYTES / touched), _TINY_STACK_BYTES / touched)
        if fuses(c, data.classes, data.train):
            on_cpu = max(on_cpu, min(10, _FUSED_STACK_BYTES / self.weight_bytes))
        most = _GPU_STACK_BYTES / touched if on_gpu else on_cpu
        return largest_stack(min(most, _RECORD_BYTES / recorded))


def _normalised(settings: dict[str, Any]) -> dict[str, Any]:
    """`widths` gives the depth, and equal ones are a `width`."""
    if settings.get("widths"):
        hidden = settings["widths"].split("x")
        settings["depth"] = DEPTH.rule.parse("depth", len(hidden) + 1)
        if len(set(hidden)) == 1:
            settings |= {"width": int(hidden[0]), "widths": ""}
    if settings.get("model") == "mlp" and settings.get("depth") == 1:
        raise InputError("An MLP needs a hidden layer. Use depth=2 or more, or model=linear.")
    return settings


_dense = functools.partial(
    classifier,
    layers="dense",
    compact=True,
    cost=DenseCost,
    normalised=_normalised,
    settings={
        "depth": DEPTH,
        "width": Setting(
            1024, _WIDTH, "Units in every hidden layer", lambda c: c.depth > 1 and not c.widths
        ),
        "widths": Setting(
            "",
            _WIDTHS,
            "Units by hidden layer, such as 512x256, if they differ",
            lambda c: c.widths,
            instead_of="width",
        ),
        "bias": Setting(False, FLAG, "Whether a dense network has biases"),
    },
)


@_dense(linear=True)
def linear(
    shape: tuple[int, ...], classes: int, *, depth: int, width: int, widths: str, bias: bool
) -> "list[nn.Module]":
    from pcbias._models.layers import Linear

    sizes = math.prod(shape), *Condition(depth=depth, width=width, widths=widths).hidden, classes
    return [Linear(fan_in, fan_out, bias=bias) for fan_in, fan_out in itertools.pairwise(sizes)]


@_dense()
def mlp(
    shape: tuple[int, ...], classes: int, *, depth: int, width: int, widths: str, bias: bool
) -> "list[nn.Module]":
    from torch import nn

    first, *rest = linear(shape, classes, depth=depth, width=width, widths=widths, bias=bias)
    return [first, *(each for layer in rest for each in (nn.ReLU(), layer))]
