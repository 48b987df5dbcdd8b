"""Early stopping when the top or the bottom PCs are amplified (Fig. 7)"""

import io
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from pcbias.analysis import _interval as interval
from pcbias.analysis import _plots as plots
from pcbias.analysis._claims import Claim, Result, above
from pcbias.analysis._evidence import Arm, Evidence
from pcbias.analysis._interval import Interval
from pcbias.analysis._outputs import Picture
from pcbias.analysis._script import main
from pcbias.analysis._style import GREEN, PURPLE

_LEAST_VARIANCE = 0.1  # An amplified band that holds less has hardly changed the images.


def greater_gain(top: np.ndarray, bottom: np.ndarray) -> Interval:
    """From each ensemble's test accuracy [members, epochs]."""
    gain = interval.gain_from_stopping
    return interval.jackknife(lambda top, bottom: gain(bottom) - gain(top), top, bottom)


FIG7 = Claim(
    "fig7",
    "Early stopping gains more when the bottom PCs are amplified than when the top are.",
    "The difference in the gain of the best epoch's test accuracy over the last's",
    greater_gain,
    above(0.005),
)
CLAIMS = [FIG7]


def assess(evidence: Evidence) -> Iterator[Result | Picture]:
    pairs = evidence.against_first("amplify amplify_strength", lambda c: c.amplified)
    for arms in pairs:
        top, bottom = (evidence.study.rows[arm.id]["amplified_variance"] for arm in arms)
        note = f"The amplified PCs hold {top:.0%} (top) and {bottom:.0%} (bottom) of the variance."
        doubt = "Raise amplify_strength." if min(top, bottom) < _LEAST_VARIANCE else ""
        curves = [arm.accuracy("test")[:, 1:] for arm in arms]
        if all(curve.mean(axis=0).argmax() == curve.shape[1] - 1 for curve in curves):
            doubt = "Test accuracy hasn't peaked yet. It needs more epochs."
        yield FIG7.judge(arms, *curves, part=arms[0].condition.model, note=note, doubt=doubt)
        caption = "Trained on amplified images, and tested on the original ones."
        yield Picture("fig7", caption, partial(_draw, arms))
    if pairs and all(evidence.store.has("samples", arm.id) for arm in pairs[0]):
        caption = "Training images as the networks see them, each stretched from black to white."
        yield Picture("fig7-samples", caption, partial(_draw_samples, evidence, pairs[0]))


def _draw(arms: tuple[Arm, Arm]) -> Figure:
    figure, axes = plots.grid(2)
    for ax, split in zip(axes, ("test", "train"), strict=True):
        for arm, colour in zip(arms, (GREEN, PURPLE), strict=True):
            label = f"{arm.condition.amplify} PCs × {arm.condition.amplify_strength:g}"
            plots.by_epoch(ax, arm.accuracy(split), color=colour, label=label)
        ax.set_ylabel("Test accuracy" if split == "test" else "Training accuracy")
    axes[0].legend()
    return plots.titled(figure, arms)


def _draw_samples(evidence: Evidence, arms: tuple[Arm, Arm]) -> Figure:
    samples = [evidence.store.described("samples", arm.id).to_pydict() for arm in arms]
    rows = {"original": evidence.thumbnails(samples[0]["example"])}
    rows |= {arm.condition.amplify: s["image"] for arm, s in zip(arms, samples, strict=True)}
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
