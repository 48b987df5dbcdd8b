"""Each training example's discriminability in the network's last hidden layer."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from pcbias._conditions.condition import Condition
from pcbias._measurements._cadence import Moment
from pcbias._measurements._declaration import measurement
from pcbias._measurements._probe import Columns, Probe, Sizes, Stack
from pcbias._measurements._stored import exploded
from pcbias._store.meanings import int32, list_of
from pcbias._store.schemas import per_step
from pcbias._theory.example_scores import NEIGHBOUR_COUNTS, neighbours_agree


@measurement(every="last")
class Penultimate(Probe):
    schema = per_step(
        "member and count of neighbours",
        int32("neighbours", "How many nearest neighbours are taken, in the last hidden layer"),
        list_of(
            pa.float32(), "discriminability", "Their share with its label, by training example"
        ),
    )

    @staticmethod
    def suits(condition: Condition) -> bool:
        return condition.classifier and not condition.linear

    @staticmethod
    def bytes_per_reading(sizes: Sizes) -> float:
        return 5 * sizes.data.train

    @staticmethod
    def tidy(files: Iterable[pa.Table], condition: Condition) -> Iterable[pa.Table]:
        return exploded(files, ["discriminability"], example=0)

    def rehearse(self, stack: Stack) -> None:
        stack.features(self._setup.x["train"][:3])

    def read(self, moment: Moment, stack: Stack) -> Iterator[Columns]:
        import torch

        # A diverging member mustn't overflow the search. Its rows are dropped later.
        features = stack.features(self._setup.x["train"]).float().nan_to_num(0, 0, 0)
        features, labels = features.clamp_(-1e12, 1e12).cpu(), self._setup.data.y_train
        agree = np.stack([neighbours_agree(each, labels) for each in features.numpy()])
        for k in NEIGHBOUR_COUNTS:
            shares = torch.from_numpy(agree[:, :, :k].mean(axis=2))
            yield {"neighbours": k, "discriminability": shares}
