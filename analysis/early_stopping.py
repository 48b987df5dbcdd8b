"""Early stopping when the top or the bottom PCs are amplified (Fig. 7)"""

import io
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from pcbias.analysis._claims.claim import Claim, Result, above
from pcbias.analysis._claims.experiment import experiment
from pcbias.analysis._claims.needs import LINEAR, NON_LINEAR, Needs
from pcbias.analysis._claims.outputs import Picture
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import GREEN, PURPLE
from pcbias.analysis._script import main
from pcbias.analysis._stats import interval
from pcbias.analysis._stats.interval import Interval
from pcbias.analysis._tables.evidence import Evidence, StoredEnsemble

_LEAST_VARIANCE = 0.1  # An amplified band that holds less has hardly changed the images.


def greater_gain(top: np.ndarray, bottom: np.ndarray) -> Interval:
    """From each ensemble's test accuracy [members, epochs]."""
    gain = interval.gain_from_stopping
    return Interval.jackknife(lambda top, bottom: gain(bottom) - gain(top), top, bottom)


FIG7 = Claim(
    "fig7",
    "Early stopping gains more when the bottom PCs are amplified than when the top are.",
    "The difference in the gain of the best epoch's test accuracy over the last's",
    greater_gain,
    above(0.005),
)
CLAIMS = [FIG7]

NEEDS = Needs(
    "two conditions on one dataset that differ only in amplify=top and amplify=bottom, with real "
    "labels and no whitening",
    [{"amplify": ["top", "bottom"], "amplify_to": 0.7, "width": 128, "epochs": 60}],
    models=(*LINEAR, *NON_LINEAR),
    allows="amplify amplify_share amplify_strength amplify_to",
)


@experiment(claims=CLAIMS, needs=NEEDS)
def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    pairs = evidence.pairs("amplify amplify_strength amplify_to", lambda c: c.amplified)
    for ensembles in pairs:
        top, bottom = (
            evidence.study.rows[ensemble.id]["amplified_variance"] for ensemble in ensembles
        )
        note = f"The amplified PCs hold {top:.0%} (top) and {bottom:.0%} (bottom) of the variance."
        doubt = "Raise amplify_strength." if min(top, bottom) < _LEAST_VARIANCE else ""
        curves = [ensemble.accuracy("test")[:, 1:] for ensemble in ensembles]
        if all(curve.mean(axis=0).argmax() == curve.shape[1] - 1 for curve in curves):
            doubt = "Test accuracy hasn't peaked yet. It needs more epochs."
        yield FIG7.judge(
            ensembles, *curves, part=ensembles[0].condition.model, note=note, doubt=doubt
        )
        caption = "Trained on amplified images, and tested on the original ones."
        yield Picture("fig7", caption, partial(_draw, ensembles))
    if pairs and all(evidence.store.has("samples", ensemble.id) for ensemble in pairs[0]):
        caption = "Training images as the networks see them, each stretched from black to white."
        yield Picture("fig7-samples", caption, partial(_draw_samples, evidence, pairs[0]))


def _draw(ensembles: tuple[StoredEnsemble, StoredEnsemble]) -> Figure:
    figure, axes = plots.grid(2)
    for ax, split in zip(axes, ("test", "train"), strict=True):
        for ensemble, colour in zip(ensembles, (GREEN, PURPLE), strict=True):
            c = ensemble.condition
            how_far = f"at {c.amplify_to:.0%}" if c.amplify_to else f"× {c.amplify_strength:g}"
            label = f"{c.amplify} PCs {how_far}"
            plots.by_epoch(ax, ensemble.accuracy(split), color=colour, label=label)
        ax.set_ylabel("Test accuracy" if split == "test" else "Training accuracy")
    axes[0].legend()
    return plots.titled(figure, ensembles)


def _draw_samples(evidence: Evidence, ensembles: tuple[StoredEnsemble, StoredEnsemble]) -> Figure:
    samples = [evidence.store.table("samples", ensemble.id).to_pydict() for ensemble in ensembles]
    rows = {"original": evidence.thumbnails(samples[0]["example"])}
    rows |= {
        ensemble.condition.amplify: s["image"]
        for ensemble, s in zip(ensembles, samples, strict=True)
    }
    count = len(rows["original"])
    figure, axes = plots.grid(len(rows) * count, columns=count, size=(0.85, 0.75))
    for ax, png in zip(axes, (png for row in rows.values() for png in row), strict=True):
        ax.imshow(Image.open(io.BytesIO(png)), cmap="gray", interpolation="nearest")
        ax.set(xticks=[], yticks=[], frame_on=False)
    for ax, name in zip(axes[::count], rows, strict=True):
        ax.set_ylabel(name)
    return figure


if __name__ == "__main__":
    main(__file__)
