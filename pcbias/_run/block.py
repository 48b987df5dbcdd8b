"""Trains one block, and tells the head how it goes. Both executors run this."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from pcbias._base.errors import Error, first_line
from pcbias._data.prepare import Prepared
from pcbias._families import trainer_for
from pcbias._families.base import Resumable
from pcbias._run.units import Block
from pcbias._spec.user_code.calling import out_of_memory
from pcbias._store.schemas import BlockResults


@dataclass(frozen=True)
class TrialFailure:
    """Why a block ended without results."""

    reason: str
    out_of_memory: bool = False
    died: bool = False
    unfit: bool = False  # The worker can't train anything, and would fail every trial in turn.

    @classmethod
    def of(cls, error: Exception) -> "TrialFailure":
        if isinstance(error, Error):
            return cls(str(error).rstrip("."))
        return cls(f"{type(error).__name__}: {first_line(error)}", out_of_memory(error))


@dataclass(frozen=True)
class Message:
    share: float  # Of the block's work that is done.
    checkpoint: bytes | None = None
    results: BlockResults | None = None
    failure: TrialFailure | None = None

    @property
    def last(self) -> bool:
        return bool(self.results or self.failure)


def train_block(
    block: Block,
    data: Prepared | None,
    device: str,
    checkpoint: bytes | None,
    checkpoint_every: float,
    report_every: float,
) -> Iterator[Message]:
    """The intervals are in seconds. The last message has the results."""
    ensemble = block.ensemble
    trainer = trainer_for(ensemble.condition, data, block.members, device, ensemble.measurements)
    if checkpoint is not None and isinstance(trainer, Resumable):
        trainer.restore(checkpoint)
    reported = saved = time.monotonic()
    for share in trainer:
        if trainer.between_epochs and time.monotonic() - saved > checkpoint_every:
            assert isinstance(trainer, Resumable)
            yield Message(share, checkpoint=trainer.checkpoint())
            reported = saved = time.monotonic()
        elif time.monotonic() - reported > report_every:
            yield Message(share)
            reported = time.monotonic()
    yield Message(1.0, results=trainer.results())
