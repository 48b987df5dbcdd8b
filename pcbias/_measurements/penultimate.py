"""Each training example's discriminability in the network's last hidden layer."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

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
from pcbias._theory.neighbours import tie_breakers

if TYPE_CHECKING:
    from torch import Tensor

_DISTANCES = 2**24  # The most that a card holds at once.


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
        agree = np.stack([self._agree(each) for each in features.clamp_(-1e12, 1e12)])
        for k in NEIGHBOUR_COUNTS:
            shares = torch.from_numpy(agree[:, :, :k].mean(axis=2))
            yield {"neighbours": k, "discriminability": shares}

    def _agree(self, features: "Tensor") -> np.ndarray:
        if features.is_cpu:
            return neighbours_agree(features.numpy(), self._setup.data.y_train)
        y = self._setup.y["train"]
        return (y[_nearest_on_card(features, max(NEIGHBOUR_COUNTS))] == y[:, None]).cpu().numpy()


def _nearest_on_card(features: "Tensor", most: int) -> "Tensor":
    """What `neighbours.nearest` gives: each row's nearest other rows, with ties broken alike."""
    import torch

    x, found = features.double(), []
    norms = x.square().sum(1)
    norms += norms.new_tensor(tie_breakers(norms.cpu().numpy()))
    at_once = max(1, _DISTANCES // len(x))
    for first in range(0, len(x), at_once):
        # Squared distances, less the query's own squared length, which changes no order.
        distances = torch.addmm(norms, x[first : first + at_once], x.T, alpha=-2)
        distances.diagonal(first).fill_(torch.inf)
        found.append(distances.topk(min(most, len(x) - 1), largest=False).indices)
    return torch.cat(found)
