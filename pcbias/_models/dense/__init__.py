"""Dense networks: linear, or with ReLUs."""

import itertools
import math

from pcbias._conditions.settings import Condition
from pcbias._models.classifier import Classifier, ClassifierCost, Size, largest_stack

_STACK_BYTES = 8e6  # A stack that outgrows the cache is slower than its members one by one.
_TINY_STACK_BYTES = 3.2e6  # Past ten members, only networks that are mostly overhead still gain.
_GPU_STACK_BYTES = 5e8
_RECORD_BYTES = 1e8
_FUSED_STACK_BYTES = 6.4e7  # Its members take turns in the cache, and share only the recording.
_MOST_FUSED = 12  # Classes, and layers. Past that, BLAS catches up or the kernel is slow to build.
_FEWEST_FUSED_STEPS = 100  # Fewer don't repay the building of the kernel.


def fuses(c: Condition, classes: int, examples: int) -> bool:
    """Whether the fused step suits it, on a CPU. A full batch is better shared by a stack."""
    plain = c.optimizer == "sgd" and not any((c.bias, c.momentum, c.flip, c.crop))
    sizes = max(classes, c.depth) <= _MOST_FUSED and 2 * classes <= c.batch_size < examples
    worthwhile = c.epochs * examples >= _FEWEST_FUSED_STEPS * c.batch_size
    return c.linear and plain and sizes and worthwhile and c.precision != "bfloat16"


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


class Dense(Classifier):
    cost = DenseCost


FAMILY = Dense()
