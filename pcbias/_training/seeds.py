"""A member's random streams. They depend on its condition and index, and on nothing else."""

from dataclasses import dataclass

import numpy as np

_INIT, _ORDER, _DROPOUT = range(3)


@dataclass(frozen=True)
class Seeds:
    entropy: int
    member: int

    def initialisation(self) -> np.random.Generator:
        return self._stream(_INIT, 0)

    def order(self, epoch: int, examples: int) -> np.ndarray:
        return self._stream(_ORDER, epoch).permutation(examples)

    def dropout(self, epoch: int) -> int:
        return int(self._stream(_DROPOUT, epoch).integers(2**63))

    def _stream(self, purpose: int, epoch: int) -> np.random.Generator:
        key = (self.member, purpose, epoch)
        return np.random.default_rng(np.random.SeedSequence(self.entropy, spawn_key=key))
