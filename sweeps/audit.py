"""Which labels are wrong? For `--dataset` of your own, best with an `--encoder`.

Each member is a linear classifier that never sees 30% of the training rows, and judges their
labels. Weight decay keeps it from learning the wrong ones among the rest, and `balance` from
giving up on the rare ones.
"""

from pcbias import Grid, Sweep

HEAD = {"model": "linear", "depth": 1, "bias": True, "holdout": 0.3, "balance": True}
DESCENT = {"lr": 0.1, "schedule": "cosine", "weight_decay": 0.15, "batch_size": 50, "epochs": 20}

sweep = Sweep(
    "audit",
    quick=Grid(**HEAD, **DESCENT, members=40),
    cpu=Grid(**HEAD, **DESCENT, members=40),
    paper=Grid(**HEAD, **DESCENT, members=200),
    analysis="audit",
)

if __name__ == "__main__":
    sweep.main()
