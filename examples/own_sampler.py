"""If early epochs hold only the examples that the top PCs describe well, does the order change?

Run `python examples/own_sampler.py`. Add `--set typical_first.pcs=2,20` for other numbers of PCs.
"""

from collections.abc import Callable

import numpy as np

import pcbias


@pcbias.sampler
def typical_first(
    train: pcbias.TrainingSplit, *, pcs: int = 5
) -> Callable[[int, np.random.Generator], np.ndarray]:
    x = train.x.reshape(len(train.x), -1) - train.mean
    explained = np.linalg.norm(x @ train.directions[:pcs].T, axis=1) / np.linalg.norm(x, axis=1)
    rows = np.argsort(-explained)
    # A quarter of the examples in epoch 1, half in epoch 2, and all of them from epoch 4.
    return lambda epoch, rng: rng.permutation(rows[: len(rows) * epoch // 4])


sweep = pcbias.Sweep(
    "typical_first",
    quick=pcbias.Grid(
        dataset="digits",
        model="mlp",
        sampler=[None, typical_first],
        width=64,
        lr=0.05,
        steps=150,  # Its epochs differ in length, so count steps.
        members=6,
    ),
)

if __name__ == "__main__":
    sweep.main()
