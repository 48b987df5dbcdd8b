"""The diagonal network. Its layers are u [L, M, d], and its weights w their product.

With an activation φ, feature i gives u_i⁽ᴸ⁾ φ(… φ(u_i⁽¹⁾ x_i)), and the score is their sum.
"""

from collections.abc import Callable, Sequence

import numpy as np

from pcbias._conditions.condition import Condition
from pcbias._data.prepare import Prepared
from pcbias._models.deep_lda.objective import Scatter, score_quotient

_SCATTER, _START, _SIGNS, _BATCHES = range(4)
_Map = Callable[[np.ndarray], np.ndarray]
# Each activation, and its slope in terms of its output.
_ACTIVATIONS: dict[str, tuple[_Map, _Map]] = {
    "relu": (lambda z: np.maximum(z, 0), lambda h: h > 0),
    "tanh": (np.tanh, lambda h: 1 - h * h),
}


def start(depth: int, features: int, imbalance: float, rng: np.random.Generator) -> np.ndarray:
    """One member's layers [L, d]. Their product is the same at every depth and imbalance."""
    weights = rng.uniform(0.5, 1.5, features)
    tilt = imbalance * rng.standard_normal((depth, features))
    return weights ** (1 / depth) * np.exp(tilt - tilt.mean(axis=0))


def quasi_norm(u: np.ndarray) -> np.ndarray:
    """Σ |w_i|^(2/L), layer by layer, so that a weight too small for a float still counts."""
    return (np.abs(u) ** (2 / len(u))).prod(axis=0).sum(axis=-1)


def through_scatter(
    u: np.ndarray, signs: np.ndarray, scatter: Scatter
) -> tuple[np.ndarray, np.ndarray]:
    """The loss [M] and its gradient in the layers. `signs` [M, d] flip the coordinates."""
    loss, gradient = scatter.quotient(u.prod(axis=0) * signs)
    return loss, gradient * signs * _other_layers(u)


def through_examples(
    u: np.ndarray, signs: np.ndarray, x: np.ndarray, onehot: np.ndarray, activation: str
) -> tuple[np.ndarray, np.ndarray]:
    """The same from a batch x [M, B, d] and its labels [M, B, K]."""
    if activation == "none":
        scores = (x @ (u.prod(axis=0) * signs)[:, :, None])[:, :, 0]
        loss, delta = score_quotient(scores, onehot)
        return loss, (delta[:, None] @ x)[:, 0] * signs * _other_layers(u)
    apply, slope = _ACTIVATIONS[activation]
    inputs = [x * signs[:, None]]
    for layer in u[:-1]:
        inputs.append(apply(inputs[-1] * layer[:, None]))
    loss, delta = score_quotient((inputs[-1] @ u[-1][:, :, None])[:, :, 0], onehot)
    gradient, back = np.empty_like(u), delta[:, :, None]
    for i in reversed(range(len(u))):
        gradient[i] = (back * inputs[i]).sum(axis=1)
        if i:
            back = back * u[i][:, None] * slope(inputs[i])
    return loss, gradient


def _other_layers(u: np.ndarray) -> np.ndarray:
    """For each layer the product of the rest, with no division, since a layer may be zero."""
    others = np.ones_like(u)
    others[1:] = np.cumprod(u[:-1], axis=0)
    others[:-1] *= np.cumprod(u[:0:-1], axis=0)[::-1]
    return others


class Problem:
    """What a block of members minimise, and where they start.

    A member's problem and first weights depend on `seed` and its index alone. Conditions are then
    compared on the same problems, which takes far fewer members than independent ones would.
    """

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
        starts = [start(c.depth, d, c.imbalance, rng) for rng in streams(_START)]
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
            return through_scatter(u, signs, scatter)
        batch = self._x[None], self._onehot[None]
        return through_examples(u, signs, *batch, self._condition.activation)

    def next_gradient(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient for one step, and the members whose minibatch holds a single class.

        Those have no between-class scatter to raise, so they stay where they are.
        """
        if not self._batches:
            return self.whole(u)[1], np.zeros(u.shape[1], bool)
        c = self._condition
        rows = np.stack([r.choice(len(self._x), c.batch_size, False) for r in self._batches])
        onehot = self._onehot[rows]
        _, gradient = through_examples(u, self.signs, self._x[rows], onehot, c.activation)
        skipped = (onehot == onehot[:, :1]).all(axis=(1, 2))
        gradient[:, skipped] = 0
        return gradient, skipped
