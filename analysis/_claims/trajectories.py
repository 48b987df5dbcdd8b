"""Statistics of Deep LDA's trajectories, for its experiment and its figures."""

import dataclasses

import numpy as np

from pcbias._conditions.condition import BY_CHANNEL
from pcbias._data.inputs import rescaled_spectrum
from pcbias._data.spectrum import CENTRED, stored_name
from pcbias._data.transforms import of_inputs
from pcbias.analysis._tables.evidence import StoredEnsemble

WEAK = 0.05  # A feature is weak below this share of the strongest.
_PROGRESS = 0.99  # Depths are compared this far along the way to the lowest loss that all reach.


def common(ensembles: list[StoredEnsemble]) -> list[StoredEnsemble]:
    """The same ensembles, on the members that they all have. Empty if there is none."""
    members = sorted(set.intersection(*(set(ensemble.members) for ensemble in ensembles)))
    return (
        [dataclasses.replace(ensemble, members=members) for ensemble in ensembles]
        if members
        else []
    )


def drift(ensemble: StoredEnsemble) -> np.ndarray:
    """Each member's largest relative change of the quasi-norm."""
    norm = ensemble.read("trajectory", "quasi_norm")
    return np.abs(norm / norm[:, :1] - 1).max(axis=1)


def imbalance(ensemble: StoredEnsemble) -> np.ndarray:
    return ensemble.read("trajectory", "balance_drift").max(axis=1)


def strong(contributions: np.ndarray) -> np.ndarray:
    sizes = np.abs(contributions)
    return sizes >= WEAK * sizes.max(axis=-1, keepdims=True)


def kept(ensembles: list[StoredEnsemble]) -> list[np.ndarray]:
    """Which features are strong [members, d] in each ensemble, at a loss that all of them reach."""
    ensembles = common(ensembles)
    losses = [ensemble.read("trajectory", "loss") for ensemble in ensembles]
    lowest = np.max([loss.min(axis=1) for loss in losses], axis=0)
    # On a log scale, because a random start's loss may be thousands of times the optimum's.
    level = np.maximum(lowest, 1e-300) ** _PROGRESS * losses[0][:, 0] ** (1 - _PROGRESS)
    found = []
    for ensemble, loss in zip(ensembles, losses, strict=True):
        weights = at_loss(ensemble.read("trajectory", "weights"), loss, np.maximum(level, lowest))
        found.append(strong(weights * _spreads(ensemble, weights.shape[1])))
    return found


def at_loss(weights: np.ndarray, loss: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Each member's weights when its loss first falls to its level, between two records."""
    rows, after = np.arange(len(loss)), (loss <= level[:, None]).argmax(axis=1)
    before = np.maximum(after - 1, 0)
    fall = loss[rows, before] - loss[rows, after]
    share = ((loss[rows, before] - level) / np.where(fall > 0, fall, np.inf))[:, None]
    return (1 - share) * weights[rows, before] + share * weights[rows, after]


def _spreads(ensemble: StoredEnsemble, features: int) -> np.ndarray:
    """Each feature's spread. A small weight on a top PC can matter more than a large one below."""
    if ensemble.condition.scatter != "pcs":
        return np.ones(features)
    c = ensemble.condition
    standard = c.standardise == BY_CHANNEL
    basis = stored_name(CENTRED, c.standardise)
    spectrum = ensemble.store.spectrum(ensemble.study.data_id, basis, directions=not standard)
    return np.sqrt(rescaled_spectrum(of_inputs(c), spectrum, standard).eigenvalues[:features])
