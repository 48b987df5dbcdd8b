"""Whether an ensemble trained well enough to be quoted, from its curves [members, epochs + 1]."""

import numpy as np

WEAK, UNSTABLE, DIVERGED = "weak", "unstable", "diverged"
LEAST_GAIN = 0.02  # In training accuracy, over that of the start and of a constant answer.
_RISE = 0.1  # A rise in the loss that exceeds SGD's noise, as a share of the loss of a guess.
_MOST_UNSTABLE = 0.2  # The share of members that may be unstable, or diverge, in a sound ensemble.


def caveat(
    loss: np.ndarray, accuracy: np.ndarray, right: np.ndarray, labels: np.ndarray, guess_loss: float
) -> str | None:
    """UNSTABLE, WEAK, or None if training was sound.

    `right` [some epochs, n] has the share of members that get each example right, from epoch 0.
    Learning a rare class hardly moves the accuracy, so a gain in the mean over classes counts too.
    """
    if is_unstable(loss, guess_loss):
        return UNSTABLE
    sizes = np.bincount(labels)
    classes = np.count_nonzero(sizes)
    by_class = right @ (1 / sizes[labels]) / classes
    curves = (accuracy.mean(axis=0), sizes.max() / len(labels)), (by_class, 1 / classes)
    learns = any(curve.max() >= max(curve[0], guess) + LEAST_GAIN for curve, guess in curves)
    return None if learns else WEAK


def lost_too_many(kept: int, diverged: int) -> bool:
    """Whether the members that are left are no fair sample."""
    return diverged > _MOST_UNSTABLE * (kept + diverged)


def is_unstable(loss: np.ndarray, guess_loss: float) -> bool:
    """Whether too many members' loss has risen, and ends above the loss of a guess.

    The rise matters: a sound run that is still falling from its random start may end above it too.
    """
    rose = (loss - np.minimum.accumulate(loss, axis=1) > _RISE * abs(guess_loss)).any(axis=1)
    return bool((rose & (loss[:, -1] > guess_loss)).mean() > _MOST_UNSTABLE)


def share_a_start(loss: np.ndarray, accuracy: np.ndarray) -> bool:
    """Whether many members began with the same outputs.

    Outputs that are all zero are ignored. They show as an accuracy of zero, since a tie is wrong.
    """
    starts = loss[accuracy[:, 0] > 0, 0]
    # A loss is rounded to float32, so a few equal ones in a large ensemble are chance.
    return len(starts) > 1 and len(np.unique(starts)) <= len(starts) / 2
