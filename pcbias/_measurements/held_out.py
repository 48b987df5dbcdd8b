"""Each member's predictions on the examples that it never saw. `holdout` asks for it."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pcbias._conditions.condition import Condition
from pcbias._measurements._cadence import Moment
from pcbias._measurements._declaration import measurement
from pcbias._measurements._probe import Columns, Keys, Probe, Sizes, Stack
from pcbias._store.meanings import EXAMPLE, SPLIT, float32, int32
from pcbias._store.schemas import SPLITS, build, per_member

_BY_EXAMPLE = "confidence", "predicted", "predicted_confidence"


@measurement(every="last")
class HeldOut(Probe):
    schema = per_member(
        "member under holdout, and example that it never saw",
        SPLIT,
        EXAMPLE,
        float32("confidence", "The trained network's probability of the example's label"),
        int32("predicted", "The class that it predicts"),
        float32("predicted_confidence", "Its probability of that class"),
    )

    @staticmethod
    def suits(condition: Condition) -> bool:
        return bool(condition.holdout)

    @staticmethod
    def bytes_per_reading(sizes: Sizes) -> float:
        return 10 * (sizes.condition.holdout * sizes.data.train + sizes.data.test)

    def read(self, moment: Moment, stack: Stack) -> Iterator[Columns]:
        for split in SPLITS:
            p = stack.logits(self._setup.x[split]).softmax(1)
            own = p.gather(1, self._setup.y[split].expand(len(p), 1, -1))[:, 0]
            most, predicted = p.max(1)
            yield {
                "split": split,
                "confidence": own,
                "predicted": predicted,
                "predicted_confidence": most,
            }

    def table(self, rows: list[int], keys: Keys) -> pa.Table:
        assert self._setup.seen is not None
        seen, twins = self._setup.seen[rows], self._setup.data.test_copies
        # A member has seen a test example if it trained on a copy of it.
        seen_in = {"train": seen, "test": False if twins is None else seen[:, twins] & (twins >= 0)}
        tables = []
        for record in self._records:
            columns = {key: record[key].cpu().numpy()[rows] for key in _BY_EXAMPLE}
            unseen = ~np.broadcast_to(seen_in[record["split"]], columns["predicted"].shape)
            places, examples = np.nonzero(unseen)
            found = record | {key: values[unseen] for key, values in columns.items()}
            found |= {"member": np.array(keys.members)[places], "example": examples}
            tables.append(
                build(self._table_schema(), len(places), condition=keys.condition, **found)
            )
        return pa.concat_tables(tables)
