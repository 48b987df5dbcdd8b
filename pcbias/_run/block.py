"""Trains one block, and tells the head how it goes. Both executors run this."""

import pickle
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from pcbias._base.errors import Error, first_line
from pcbias._conditions.user_code.calling import out_of_memory
from pcbias._conditions.user_code.code import UserCode, short_name
from pcbias._data.prepare import Prepared
from pcbias._measurements import built_in_names
from pcbias._models import trainer_for
from pcbias._models.base import Resumable, Trainer
from pcbias._run.units import Block, Spacing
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
    # Tune formats every message for its debug log, so the large parts have no repr.
    checkpoint: bytes | None = field(default=None, repr=False)
    results: BlockResults | None = field(default=None, repr=False)
    failure: TrialFailure | None = None
    warning: str = ""
    worker: str = ""  # Which process trains the block, if it isn't the head.

    @property
    def last(self) -> bool:
        return bool(self.results or self.failure)


def train_block(
    block: Block,
    data: Prepared | None,
    device: str,
    checkpoint: bytes | None,
    spacing: Spacing,
    report_every: float,
) -> Iterator[Message]:
    """`report_every` is in seconds. The last message has the results."""
    ensemble = block.ensemble

    def build() -> Trainer:
        return trainer_for(ensemble.condition, data, block.members, device, ensemble.measurements)

    if runs_users_code(block):
        yield Message(0.0)  # The head times its silences from here.
    trainer = build()
    if checkpoint and isinstance(trainer, Resumable) and (why := _restore(trainer, checkpoint)):
        yield Message(0.0, warning=f"A checkpoint doesn't fit, so its block starts again: {why}.")
        del trainer  # It may be half restored, and two may not fit in memory.
        trainer = build()
    reported = saved = time.monotonic()
    every = spacing.seconds(block.checkpoint_bytes)
    for share in trainer:
        if trainer.between_epochs and time.monotonic() - saved > every:
            assert isinstance(trainer, Resumable)
            message = _checkpoint(trainer, share, short_name(ensemble.condition.model))
            every = spacing.seconds(len(message.checkpoint or b""))
            yield message
            del message  # It may be as large as the networks.
            reported = saved = time.monotonic()
        elif time.monotonic() - reported > report_every:
            yield Message(share)
            reported = time.monotonic()
    yield Message(1.0, results=trainer.results())


def runs_users_code(block: Block) -> bool:
    ensemble = block.ensemble
    own = any(each.name not in built_in_names() for each in ensemble.measurements)
    return own or isinstance(ensemble.condition.model, UserCode)


def _restore(trainer: Resumable, checkpoint: bytes) -> str | None:
    """Returns what went wrong, if anything did."""
    try:
        trainer.restore(checkpoint)
    except pickle.UnpicklingError:  # torch's own message advises loading it unsafely.
        return "it holds more than tensors and plain values"
    except Exception as error:
        if out_of_memory(error):
            raise
        return first_line(error)
    return None


def _checkpoint(trainer: Resumable, share: float, model: str) -> Message:
    from pcbias._training.reachable import Unsaveable  # The head plans without torch.

    try:
        return Message(share, checkpoint=trainer.checkpoint())
    except Unsaveable as obstacle:
        return Message(
            share,
            warning=f"The network {model} gets no checkpoints, since it keeps {obstacle}. An "
            "interrupted member will start again. Numbers, tensors, lists and dicts can be saved.",
        )
