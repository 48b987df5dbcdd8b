"""Dense networks: linear, or with ReLUs."""

import itertools
import math

from pcbias._families.classifier import Classifier, ClassifierCost, Size, largest_stack

_STACK_BYTES = 8e6  # A stack that outgrows the cache is slower than its members one by one.
_TINY_STACK_BYTES = 3.2e6  # Past ten members, only networks that are mostly overhead still gain.
_GPU_STACK_BYTES = 5e8
_RECORD_BYTES = 1e8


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
        most = _GPU_STACK_BYTES / touched if on_gpu else on_cpu
        return largest_stack(min(most, _RECORD_BYTES / recorded))


class Dense(Classifier):
    cost = DenseCost


FAMILY = Dense()
