"""Estimates for a GPU, from the stand-in card's counts, as in docs/results/speed.md.

Run `python tests/benchmarks/gpu_estimates.py`. It needs no GPU, and it times nothing.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import standin
from pcbias._bench.cases import Case
from pcbias._conditions.condition import Condition
from reference import trainer_for

TF32 = {"flops": 400e12}  # The stand-in can't tell which products would use the tensor cores.
CASES = {  # Settings, classes, training examples, and the card's rates.
    "Linear, 2 layers of 256, 2 classes": ({"width": 256}, 2, 10_000, {}),
    "The same, with a cosine schedule": ({"width": 256, "schedule": "cosine"}, 2, 10_000, {}),
    "Linear, 5 layers of 1024, 2 classes": ({"depth": 5}, 2, 10_000, {}),
    "Linear, 5 layers of 1024, 5 classes": ({"depth": 5}, 5, 10_000, {}),
    "MLP, 2 layers of 128, 2 classes": ({"model": "mlp", "width": 128}, 2, 10_000, {}),
    "st-VGG in TF32, 5 classes": ({"model": "stvgg", "precision": "tf32"}, 5, 500, TF32),
}


def estimates(settings, classes, examples, rates):
    """For a step of one member, in the second epoch, when the graphs have been captured."""
    c = Condition.of(**settings, lr=0.001, epochs=2)
    data = Case("", c, classes, target=0, examples=examples).noise(examples)
    with standin.card(**rates) as card:
        ensemble = trainer_for(c, data, [0], "cuda")
        weights = sum(tensor.nbytes for tensor in ensemble.learner.tensors())
        steps = standin.counts_of_last_epoch(ensemble, card)
    each = {key: total * c.batch_size / examples for key, total in steps.items()}
    return (
        f"{each['launches']:.2f}",
        f"{each['kernels']:.0f}",
        f"{each['bytes'] / 1e6:.1f}",
        f"{each['bytes'] / weights:.1f}",
        f"{each['seconds'] * 1e6:.1f}",
    )


if __name__ == "__main__":
    print("| Case | Launches | Kernels | Traffic, MB | Traffic over the weights' size | µs |")
    print("|---|---|---|---|---|---|")
    for name, case in CASES.items():
        print(f"| {' | '.join([name, *estimates(*case)])} |", flush=True)
