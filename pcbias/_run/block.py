"""A block is the unit of work: members of one ensemble that train together.

Both executors call `train_block`, and hand its messages to the head.
"""

import dataclasses
import math
import pickle
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from pcbias._base.errors import Error, Unsaveable, first_line
from pcbias._conditions.user_code.calling import out_of_memory
from pcbias._data.prepare import Prepared
from pcbias._models.model import Resumable, Trainer
from pcbias._run.ensemble import PlannedEnsemble
from pcbias._store.inventory import Inventory
from pcbias._store.schemas import BlockResults

_CHECKPOINT_BYTES_PER_SECOND = 8e6  # A fifteenth of what a cloud's plain disk writes.
_SMALL_CHECKPOINT = 1e7  # Bytes. Checkpoints up to this size don't keep the head busy.


@dataclass(frozen=True)
class Block:
    """Ray Tune schedules a block as one trial."""

    ensemble: PlannedEnsemble
    members: tuple[int, ...]
    gpus: float

    @property
    def seconds(self) -> float:
        return len(self.members) * self.ensemble.cost.seconds

    @property
    def checkpoint_bytes(self) -> float:
        return len(self.members) * self.ensemble.cost.checkpoint_bytes

    @property
    def runs_users_code(self) -> bool:
        measured = any(each.code for each in self.ensemble.measurements)
        return measured or self.ensemble.condition.runs_users_code

    def with_more_room(self) -> list["Block"]:
        """The same work as two halves, or on a GPU of its own. Empty if neither is possible."""
        half = len(self.members) // 2
        if not half:
            return [dataclasses.replace(self, gpus=1.0)] if 0 < self.gpus < 1 else []
        halves = self.members[:half], self.members[half:]
        return [dataclasses.replace(self, members=members) for members in halves]


def blocks_of(ensemble: PlannedEnsemble, inventory: Inventory, on_gpu: bool) -> Iterator[Block]:
    """Its lacking members. Blocks start at fixed member indices, so a rerun rounds the same way."""
    cost = ensemble.cost
    size, stacks = 1 if ensemble.condition.trains_alone else cost.stack(on_gpu), defaultdict(list)
    for member in ensemble.lacking(inventory):
        stacks[member // size].append(member)
    for members in map(tuple, stacks.values()):
        yield Block(ensemble, members, cost.gpu_share(len(members)) if on_gpu else 0)


@dataclass(frozen=True)
class Spacing:
    """The time between a block's checkpoints. Large ones are sent less often than was asked."""

    asked: float  # Seconds.
    at_once: int = 1  # The number of blocks that send checkpoints to the head.

    def seconds(self, size: float) -> float:
        needed = self.at_once * size / _CHECKPOINT_BYTES_PER_SECOND
        return max(self.asked, needed) if size > _SMALL_CHECKPOINT else self.asked


@dataclass(frozen=True)
class TrialFailure:
    """Why a block ended without results."""

    reason: str
    out_of_memory: bool = False
    died: bool = False
    unfit: bool = False  # The worker can't train anything, and would fail every trial in turn.

    @classmethod
    def of(cls, error: BaseException) -> "TrialFailure":
        if isinstance(error, Error):
            return cls(str(error).rstrip("."))
        return cls(f"{type(error).__name__}: {first_line(error)}", out_of_memory(error))


@dataclass(frozen=True)
class Message:
    """What a block tells the head."""

    share: float  # Of the block's work that is done.
    # Tune formats every message for its debug log, so the large parts have no repr.
    checkpoint: bytes | None = field(default=None, repr=False)
    results: BlockResults | None = field(default=None, repr=False)
    failure: TrialFailure | None = None
    warning: str = ""
    ruled_out: bool = False  # By the data's PCs, which weren't known when the block was listed.
    worker: str = ""  # Which process trains the block, if it isn't the head.

    @property
    def last(self) -> bool:
        return bool(self.results or self.failure or self.ruled_out)

    @property
    def size(self) -> int:
        """The bytes of its large parts."""
        results = self.results or BlockResults("", [])
        files = (content for own in results.encoded.values() for content in own.values())
        tables = sum(table.nbytes for table in results.tables.values())
        return len(self.checkpoint or b"") + tables + sum(map(len, files))


def train_block(
    block: Block,
    data: Prepared | None,
    device: str,
    checkpoint: bytes | None,
    spacing: Spacing,
    report_every: float,
) -> Iterator[Message]:
    """`report_every` is in seconds. The last message has the results."""
    condition, measurements = block.ensemble.condition, block.ensemble.measurements

    def build() -> Trainer:
        return condition.part("model").trainer(condition, data, block.members, device, measurements)

    if block.runs_users_code:
        yield Message(0.0)  # Starts the head's timer for hangs.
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
            message = _checkpoint(trainer, share)
            # A network that couldn't be saved once isn't asked again.
            every = spacing.seconds(len(message.checkpoint)) if message.checkpoint else math.inf
            yield message
            del message  # It may be as large as the networks.
            reported = saved = time.monotonic()
        elif time.monotonic() - reported > report_every:
            yield Message(share)
            reported = time.monotonic()
    yield Message(1.0, results=trainer.results())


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


def _checkpoint(trainer: Resumable, share: float) -> Message:
    try:
        return Message(share, checkpoint=trainer.checkpoint())
    except Unsaveable as why:
        return Message(share, warning=str(why))
