"""A member's random streams. They depend on its condition and index, and on nothing else."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pcbias._conditions.condition import Condition

_INIT, _ORDER, _DROPOUT, _FLIP, _CROP, _SHARES = range(6)
# By the setting `vary`: the streams that every member takes from member 0.
_SHARED = {"all": (), "init": (_ORDER, _DROPOUT, _FLIP, _CROP), "order": (_INIT,)}


@dataclass(frozen=True)
class Seeds:
    entropy: int
    member: int
    vary: str = "all"

    @classmethod
    def of(cls, condition: Condition, data_id: str, member: int) -> Self:
        return cls(condition.entropy(data_id), member, condition.vary)

    def initialisation(self) -> np.random.Generator:
        return self._stream(_INIT, 0)

    def order(self, epoch: int, examples: int) -> np.ndarray:
        return self.sampling(epoch).permutation(examples)

    def sampling(self, epoch: int) -> np.random.Generator:
        """Epoch 0 has no batches, so its stream is for what a sampler draws once."""
        return self._stream(_ORDER, epoch)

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
        key = (0 if purpose in _SHARED[self.vary] else self.member, purpose, epoch)
        return np.random.default_rng(np.random.SeedSequence(self.entropy, spawn_key=key))
