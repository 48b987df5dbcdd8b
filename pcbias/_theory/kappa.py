"""Error consistency (Geirhos, Meding and Wichmann, 2020): do networks have the same examples right?

Two networks have accuracies p and p′, and both are right or both wrong on a share c of the
examples. By chance that share would be e = pp′ + (1 − p)(1 − p′), and Cohen's κ is
(c − e) / (1 − e). With b the share that both have right, that is 2(b − pp′) / (p + p′ − 2pp′).

Shapes: M members, n examples. Any axes before those are kept.
"""

import numpy as np


def member_kappas(
    correct: np.ndarray, seen: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each member's accuracy, and its mean κ with the others, from answers [..., M, n].

    With `seen` [M, n], a pair is compared on the examples that both trained on. κ is NaN where it
    is undefined, as for networks that are all right on every example.
    """
    everything = np.ones(correct.shape[-1], bool)
    return packed_kappas(packed(correct), packed(everything if seen is None else seen))


def packed(flags: np.ndarray) -> np.ndarray:
    """The last axis as words of 64 bits."""
    bits = np.packbits(flags, axis=-1)
    words = np.zeros((*bits.shape[:-1], -(-bits.shape[-1] // 8)), np.uint64)
    words.view(np.uint8)[..., : bits.shape[-1]] = bits
    return words


def packed_kappas(correct: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same from `packed` arrays. `seen` has a row for each member, or is one row for all."""
    correct, members = correct & seen, correct.shape[-2]
    kappa = np.full((*correct.shape[:-1], members), np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        accuracy = _count(correct) / _count(seen)
        for i in range(1, members):
            own, others = correct[..., i : i + 1, :], correct[..., :i, :]
            if seen.ndim == 1:
                n, p, q = _count(seen), accuracy[..., i : i + 1], accuracy[..., :i]
            else:
                n = _count(seen[i] & seen[:i])
                p, q = _count(own & seen[:i]) / n, _count(others & seen[i]) / n
            found = 2 * (_count(own & others) / n - p * q) / (p + q - 2 * p * q)
            kappa[..., i, :i] = kappa[..., :i, i] = found
        return accuracy, np.nansum(kappa, axis=-1) / np.isfinite(kappa).sum(axis=-1)


def _count(words: np.ndarray) -> np.ndarray:
    return np.bitwise_count(words).sum(axis=-1, dtype=np.int64)
