"""What a block of members minimise, and where they start.

A member's problem and first weights depend on `seed` and its index alone. Conditions are then
compared on the same problems, which takes far fewer members than independent ones would.
"""

from collections.abc import Sequence

import numpy as np

from pcbias._conditions.settings import Condition
from pcbias._data.prepare import Prepared
from pcbias._models.diagonal import network
from pcbias._models.diagonal.objective import Scatter

_SCATTER, _START, _SIGNS, _BATCHES = range(4)


class Problem:
    def __init__(self, condition: Condition, data: Prepared | None, members: Sequence[int]) -> None:
        def streams(purpose: int) -> list[np.random.Generator]:
            return [np.random.default_rng([condition.seed, m, purpose]) for m in members]

        c = self._condition = condition
        self._x = self._onehot = np.empty((0, c.features))
        self._scatter = None
        if data is None:
            self._scatter = Scatter.random(c.features, streams(_SCATTER))
        else:
            components = data.extras.get("components")
            self._x = data.x_train if components is None else data.x_train @ components.T
            self._onehot = np.eye(data.classes)[data.y_train]
            if c.activation == "none":
                self._scatter = Scatter.of_examples(self._x, data.y_train)
        d = self._x.shape[1]
        starts = [network.start(c.depth, d, c.imbalance, rng) for rng in streams(_START)]
        self.start = np.stack(starts, axis=1)
        self.balanced = not c.imbalance and c.activation == "none"
        # A PC's sign is arbitrary, yet it decides whether a positive weight on it can be of use.
        choices = [-1.0, 1.0] if c.scatter == "pcs" else [1.0]
        self.signs = np.stack([rng.choice(choices, d) for rng in streams(_SIGNS)])
        self._batches = streams(_BATCHES) if c.batch_size < len(self._x) else []

    def whole(self, u: np.ndarray, row: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The loss and its gradient on all the data, for every member or for one."""
        signs = self.signs if row is None else self.signs[row, None]
        if self._scatter:
            scatter = self._scatter if row is None else self._scatter.member(row)
            return network.through_scatter(u, signs, scatter)
        batch = self._x[None], self._onehot[None]
        return network.through_examples(u, signs, *batch, self._condition.activation)

    def next_gradient(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient for one step, and the members whose minibatch holds a single class.

        Those have no between-class scatter to raise, so they stay where they are.
        """
        if not self._batches:
            return self.whole(u)[1], np.zeros(u.shape[1], bool)
        c = self._condition
        rows = np.stack([r.choice(len(self._x), c.batch_size, False) for r in self._batches])
        onehot = self._onehot[rows]
        _, gradient = network.through_examples(u, self.signs, self._x[rows], onehot, c.activation)
        skipped = (onehot == onehot[:, :1]).all(axis=(1, 2))
        gradient[:, skipped] = 0
        return gradient, skipped
