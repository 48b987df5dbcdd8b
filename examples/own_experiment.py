"""An experiment with a claim and a figure of its own: `python examples/own_experiment.py`."""

from collections.abc import Iterator

from matplotlib.figure import Figure

import pcbias
from pcbias.analysis import Claim, Evidence, Interval, Picture, above

SLOWER = Claim(
    "noise-slows",
    says="Wrong labels slow the learning of the true classes.",
    statistic="The lead of clean labels in test accuracy, as a mean over the epochs",
    measure=Interval.difference,
    accept=above(0.01),
)


@pcbias.experiment(claims=[SLOWER])
def label_noise(evidence: Evidence) -> Iterator[object]:
    """Does label noise slow learning?"""
    for clean, noisy in evidence.pairs("label_noise"):
        curves = (ensemble.accuracy("test")[:, 1:] for ensemble in (clean, noisy))
        yield SLOWER.judge([clean, noisy], *curves, part=noisy.name)

    figure = Figure(figsize=(4.5, 3), layout="constrained")
    ax = figure.add_subplot(xlabel="Epoch", ylabel="Test accuracy")
    for ensemble in evidence.ensembles():
        mean, low, high = zip(*map(Interval.mean, ensemble.accuracy("test").T), strict=True)
        ax.plot(mean, label=f"{ensemble.name}, N={len(ensemble.members)}")
        ax.fill_between(range(len(mean)), low, high, alpha=0.2)
    ax.legend()
    yield Picture("noise", "Test accuracy under label noise, with 95% intervals.", figure)


grid = pcbias.Grid(model="mlp", width=64, lr=0.05, label_noise=[0, 0.2, 0.5], members=10)
sweep = pcbias.Sweep("label-noise", quick=grid, analysis=label_noise)

if __name__ == "__main__":
    sweep.main()
