"""Statistics of diagonal networks' trajectories."""

import dataclasses

import numpy as np

from pcbias._data.spectrum import CENTRED
from pcbias._data.transforms import training_gains
from pcbias.analysis._evidence import Arm

WEAK = 0.05  # Of the strongest feature.
_PROGRESS = 0.99  # Of the way to the lowest loss that every depth reaches.


def common(arms: list[Arm]) -> list[Arm]:
    """The same arms, on the members that they all have. Empty if there is none."""
    members = sorted(set.intersection(*(set(arm.members) for arm in arms)))
    return [dataclasses.replace(arm, members=members) for arm in arms] if members else []


def drift(arm: Arm) -> np.ndarray:
    """Each member's largest relative change of the quasi-norm."""
    norm = arm.read("trajectory", "quasi_norm")
    return np.abs(norm / norm[:, :1] - 1).max(axis=1)


def imbalance(arm: Arm) -> np.ndarray:
    return arm.read("trajectory", "balance_drift").max(axis=1)


def strong(contributions: np.ndarray) -> np.ndarray:
    sizes = np.abs(contributions)
    return sizes >= WEAK * sizes.max(axis=-1, keepdims=True)


def kept(arms: list[Arm]) -> list[np.ndarray]:
    """For each arm, which features are strong [members, d] when it reaches a loss that all do."""
    arms = common(arms)
    losses = [arm.read("trajectory", "loss") for arm in arms]
    lowest = np.max([loss.min(axis=1) for loss in losses], axis=0)
    # On a log scale, because a random start's loss may be thousands of times the optimum's.
    level = np.maximum(lowest, 1e-300) ** _PROGRESS * losses[0][:, 0] ** (1 - _PROGRESS)
    found = []
    for arm, loss in zip(arms, losses, strict=True):
        weights = at_loss(arm.read("trajectory", "weights"), loss, np.maximum(level, lowest))
        found.append(strong(weights * _spreads(arm, weights.shape[1])))
    return found


def at_loss(weights: np.ndarray, loss: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Each member's weights when its loss first falls to its level, between two records."""
    rows, after = np.arange(len(loss)), (loss <= level[:, None]).argmax(axis=1)
    before = np.maximum(after - 1, 0)
    fall = loss[rows, before] - loss[rows, after]
    share = ((loss[rows, before] - level) / np.where(fall > 0, fall, np.inf))[:, None]
    return (1 - share) * weights[rows, before] + share * weights[rows, after]


def _spreads(arm: Arm, features: int) -> np.ndarray:
    """Of the coordinates. A small weight on a top PC can matter more than a large one elsewhere."""
    if arm.condition.scatter != "pcs":
        return np.ones(features)
    spectrum = arm.store.spectrum(arm.study.data_id, CENTRED, directions=False)
    gains = training_gains(arm.condition, spectrum)[:features]
    return np.sqrt(spectrum.eigenvalues[:features]) * gains
