"""What does a diagonal network conserve under Deep LDA, and what does depth remove?

After "Implicit Bias in Deep Linear Discriminant Analysis" (arXiv 2603.02622), and on to its open
questions: real data, minibatches, an unbalanced start and an activation.

Cost: `quick` takes under a minute on two cores.
"""

from pcbias import Grid, Sweep

DEPTHS = [1, 2, 5, 10, 20]
BASE = {"model": "diagonal", "seed": 8086}


def synthetic(problems: int) -> list[Grid]:
    few = BASE | {"members": 10, "depth": [2, 5]}
    return [
        Grid(**BASE, members=problems, depth=DEPTHS, steps=10_000),
        # One length of time, in ever finer steps.
        *(Grid(**few, lr=0.005 / k, steps=1000 * k) for k in (1, 2, 4)),
        Grid(**few, solver="flow", imbalance=[0, 0.5]),
    ]


def real(dataset: str, pcs: int, lr: float, steps: int, members: int) -> list[Grid]:
    data = BASE | {"dataset": dataset, "scatter": "pcs", "features": pcs, "members": members}
    descent = data | {"depth": 2, "lr": lr, "steps": steps}
    return [
        Grid(**data, solver="flow", depth=[1, 2, 5], whiten=["none", "zca"]),
        Grid(**descent | {"scatter": "pixels"}),
        Grid(**descent, imbalance=[0, 0.5]),
        Grid(**descent, batch_size=[100, 1000]),
        Grid(**descent | {"members": max(6, members // 3)}, activation=["relu", "tanh"]),
    ]


sweep = Sweep(
    "deep_lda",
    quick=synthetic(50) + real("digits", pcs=12, lr=0.005, steps=200, members=10),
    cpu=synthetic(200) + real("cats-and-dogs", pcs=32, lr=1e-5, steps=500, members=20),
    paper=synthetic(1000) + real("cats-and-dogs", pcs=100, lr=1e-5, steps=5000, members=100),
    analysis="deep_lda",
)

if __name__ == "__main__":
    sweep.main()
