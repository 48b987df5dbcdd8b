"""The diagonal network. Its layers are u [L, M, d], and its weights w their product.

With an activation φ, feature i gives u_i⁽ᴸ⁾ φ(… φ(u_i⁽¹⁾ x_i)), and the score is their sum.
"""

from collections.abc import Callable

import numpy as np

from pcbias._models.diagonal.objective import Scatter, score_quotient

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
