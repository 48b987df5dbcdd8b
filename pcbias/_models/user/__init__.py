"""A network that isn't built in: the user's own, or one of torchvision's."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pcbias._conditions.settings import Condition
from pcbias._data.dataset import Outline
from pcbias._models.classifier import Classifier, ClassifierCost, Size

_GUESS = Size(1e7, 4e7, 3e5)  # About a ResNet-18.


class UserCost(ClassifierCost):
    @property
    def size(self) -> Size:
        _, height, width = self.data.shape
        return _GUESS.scaled(1, max(height * width / 32**2, 0.25))

    @property
    def checkpoint_bytes(self) -> float:
        return 0  # The guess may be far too large. The first checkpoint will tell.


class User(Classifier):
    cost = UserCost

    def try_out(
        self,
        conditions: Sequence[Condition],
        data: Outline,
        rows: Callable[[Condition], np.ndarray],
    ) -> Iterator[str]:
        from pcbias._models.user import tryout  # Only these plans wait for torch.

        kinds = {
            (c.model, c.standardise, c.transform, c.dtype, c.loss, c.batch_size == 1): c
            for c in conditions
        }
        for condition in kinds.values():
            yield from tryout.try_out(condition, data, rows(condition))


FAMILY = User()
