"""The scores that come from members which never saw an example."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcbias._store.ledger import Ledger, Row
from pcbias._store.schemas import stacked, to_array
from pcbias.analysis._tables.label_noise import Judgement
from pcbias.analysis._tables.moments import Moments, with_error

NUMBERS = "held_out_accuracy", "held_out_confidence", "memorisation"
SCHEMA = pa.schema(
    [(name + end, pa.float64()) for name in NUMBERS for end in ("", "_se")]
    + [
        ("suggested_class", pa.string()),
        ("suggested_confidence", pa.float64()),
        ("flagged", pa.bool_()),
    ]
)
_COLUMNS = ["member", "split", "example", "confidence", "predicted", "predicted_confidence"]


def held_out_scores(
    ledger: Ledger,
    id: str,
    members: list[int],
    split: str,
    labels: np.ndarray,
    classes: pa.Array,
    learned: Moments | None,
) -> dict[str, pa.Array]:
    """`learned` is the last epoch's accuracy among the members that did see each example."""
    n = len(labels)
    accuracy, confidence, top = Moments(n), Moments(n), Moments(n)
    votes = np.zeros((n, len(classes)), np.float32)
    for table in ledger.read("held_out", id, members, _COLUMNS):
        table = table.filter(pc.equal(table["split"], split))
        member, example, own, predicted, most = (
            to_array(table[c]) for c in _COLUMNS if c != "split"
        )
        np.add.at(votes, (example, predicted), most)
        for rows in (member == each for each in np.unique(member)):
            values = np.full((3, n), np.nan)
            values[:, example[rows]] = (predicted == labels[example])[rows], own[rows], most[rows]
            for moments, each in zip((accuracy, confidence, top), values, strict=True):
                moments.add(each)
    suggested, unknown = votes.argmax(axis=1), np.isnan(accuracy.mean)
    seen = (learned.mean, learned.error) if learned else np.full((2, n), np.nan)
    return {
        **accuracy.columns("held_out_accuracy"),
        **confidence.columns("held_out_confidence"),
        **with_error("memorisation", seen[0] - accuracy.mean, np.hypot(seen[1], accuracy.error)),
        "suggested_class": classes.take(pa.array(suggested, mask=unknown)),
        "suggested_confidence": pa.array(top.mean, mask=unknown),
    }


def with_flags(splits: dict[str, pa.Table], condition: Row) -> dict[str, pa.Table]:
    """Adds `flagged` to each split's scores. A flag depends on the noise in them all."""
    scores = stacked(list(splits.values()))
    known, flags = to_array(pc.is_valid(scores["suggested_class"])), np.zeros(len(scores), bool)
    flags[known] = Judgement(scores.filter(known), bool(condition.get("balance"))).flags()
    column, place = pa.array(flags, mask=~known), scores.column_names.index("suggested_confidence")
    return {
        split: table.add_column(
            place + 1, "flagged", column.filter(pc.equal(scores["split"], split))
        )
        for split, table in splits.items()
    }
