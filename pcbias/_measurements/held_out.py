"""What each trained member makes of the examples that it never saw. `holdout` asks for it."""

import math
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from pcbias._conditions.settings import Condition
from pcbias._measurements._measurement import Measurement
from pcbias._measurements._probe import Keys, Probe
from pcbias._store.schemas import SPLITS, build, per_member

if TYPE_CHECKING:
    from pcbias._training.steps.learner import Learner


def members_to_cover(condition: Condition, examples: int) -> int:
    """The fewest among which every example is both seen and held out."""
    seen = condition.rows_seen(examples)
    return math.ceil(examples / min(seen, examples - seen))


class HeldOut(Probe):
    schema = per_member(
        split=pa.string(),
        example=pa.int32(),
        confidence=pa.float32(),
        predicted=pa.int32(),
        predicted_confidence=pa.float32(),
    )

    def reads_at(self, step: int) -> bool:
        return False

    def after_epoch(self, epoch: int, learner: "Learner") -> None:
        setup = self._setup
        for split in SPLITS if epoch == setup.condition.epochs else ():
            p = learner.logits(setup.x[split]).softmax(1)
            own = p.gather(1, setup.y[split].expand(len(p), 1, -1))[:, 0]
            most, predicted = p.max(1)
            self._add(confidence=own, predicted=predicted, predicted_confidence=most)

    def table(self, rows: list[int], keys: Keys) -> pa.Table:
        assert self._setup.seen is not None
        seen, twins = self._setup.seen[rows], self._setup.data.test_copies
        # A member has seen a test example if it trained on a copy of it.
        seen_in = {"train": seen, "test": False if twins is None else seen[:, twins] & (twins >= 0)}
        tables = []
        for split, record in zip(SPLITS, self._records, strict=True):
            columns = {key: values.cpu().numpy()[rows] for key, values in record.items()}
            unseen = ~np.broadcast_to(seen_in[split], columns["predicted"].shape)
            places, examples = np.nonzero(unseen)
            found = {key: values[unseen] for key, values in columns.items()}
            found |= {"member": np.array(keys.members)[places], "example": examples}
            tables.append(
                build(self.schema, len(places), condition=keys.condition, split=split, **found)
            )
        return pa.concat_tables(tables)


MEASUREMENT = Measurement(
    "held_out",
    HeldOut,
    suits=lambda c: c.holdout,
    disk=lambda cost: 10 * (cost.condition.holdout * cost.data.train + cost.data.test),
)
