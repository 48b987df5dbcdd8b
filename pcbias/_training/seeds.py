"""A member's random streams. They depend on its condition and index, and on nothing else."""

from dataclasses import dataclass

import numpy as np

_INIT, _ORDER, _DROPOUT, _FLIP, _CROP, _SHARES = range(6)


@dataclass(frozen=True)
class Seeds:
    entropy: int
    member: int

    def initialisation(self) -> np.random.Generator:
        return self._stream(_INIT, 0)

    def order(self, epoch: int, examples: int) -> np.ndarray:
        return self._stream(_ORDER, epoch).permutation(examples)

    def shares(self, examples: int) -> np.ndarray:
        return self._stream(_SHARES, 0).permutation(examples)

    def dropout(self, epoch: int) -> int:
        return int(self._stream(_DROPOUT, epoch).integers(2**63))

    def moves(self, epoch: int, examples: int, flip: bool, crop: int) -> np.ndarray:
        """For each place in the epoch's order: pixels down, pixels across, and 1 to mirror."""
        shifts = self._stream(_CROP, epoch).integers(-crop, crop + 1, (examples, 2))
        return np.hstack(
            [shifts, self._stream(_FLIP, epoch).integers(1 + flip, size=(examples, 1))]
        )

    def _stream(self, purpose: int, epoch: int) -> np.random.Generator:
        key = (self.member, purpose, epoch)
        return np.random.default_rng(np.random.SeedSequence(self.entropy, spawn_key=key))
