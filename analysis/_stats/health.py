"""Whether an ensemble trained well enough to be quoted, from its curves [members, epochs + 1]."""

import math

import numpy as np

WEAK, UNSTABLE = "weak", "unstable"
LEAST_GAIN = (
    0.02  # In training accuracy, over the start and over always answering the commonest class.
)
_RISE = 0.01  # Of chance's loss, from one epoch to the next.
_MOST_UNSTABLE = 0.2  # Of the members.


def caveat(loss: np.ndarray, accuracy: np.ndarray, labels: np.ndarray, kind: str) -> str | None:
    if is_unstable(loss, labels, kind):
        return UNSTABLE
    mean, commonest = accuracy.mean(axis=0), np.bincount(labels).max() / len(labels)
    return WEAK if mean.max() < max(mean[0], commonest) + LEAST_GAIN else None


def is_unstable(loss: np.ndarray, labels: np.ndarray, kind: str) -> bool:
    """The loss has risen, and ends above that of outputs that are all zero.

    A slow run that is still falling from its random start may end above that too, and is sound.
    """
    chance = 0.5 if kind == "squared" else math.log(max(labels.max() + 1, 2))
    rose = (np.diff(loss) > _RISE * chance).any(axis=1)
    return bool((rose & (loss[:, -1] > chance)).mean() > _MOST_UNSTABLE)


def share_a_start(loss: np.ndarray, accuracy: np.ndarray) -> bool:
    """Whether some members began with the same outputs. All zeros, which get none right, aside."""
    starts = loss[accuracy[:, 0] > 0, 0]
    # A loss is rounded to float32, so a few equal ones in a large ensemble are chance.
    return len(starts) > 1 and len(np.unique(starts)) <= len(starts) / 2
