"""Every side's speed as a multiple of the faster peer's, beside the target and the limit."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from pcbias._bench.compare import Comparison

_COLOURS = {"pcbias": "#0072B2", "loop": "#E69F00", "vmap": "#009E73"}  # Okabe and Ito's.
_LABELS = {"pcbias": "pcbias", "loop": "Plain loop", "vmap": "vmap ensemble"}


def plot(comparisons: Sequence[Comparison], title: str, path: Path) -> None:
    figure = Figure(figsize=(9, 1.7 + 0.45 * len(comparisons)), layout="constrained")
    axes = figure.subplots()
    rows = range(len(comparisons))
    peers = [max(each.recording.loop, each.recording.vmap) for each in comparisons]
    ratios = [each.recording.ratio for each in comparisons]
    for side, marker in (("loop", "s"), ("vmap", "^")):
        speeds = [getattr(c.recording, side) / p for c, p in zip(comparisons, peers, strict=True)]
        axes.plot(speeds, rows, marker, color=_COLOURS[side], label=_LABELS[side])
    axes.plot(ratios, rows, "o", color=_COLOURS["pcbias"], label=_LABELS["pcbias"], markersize=8)
    for row, ratio in enumerate(ratios):
        axes.annotate(
            f"{ratio:.1f}×", (ratio, row), (0, 7), textcoords="offset points", ha="center"
        )
    targets = [each.case.target for each in comparisons]
    axes.plot(targets, rows, "|", color="black", label="Target", markersize=12)
    limits = [each.recording.ratio * each.over_floor for each in comparisons]
    axes.plot(limits, rows, "x", color="grey", label="The machine's limit")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(rows, [each.case.name for each in comparisons])
    axes.set_ylim(len(rows) - 0.5, -0.7)
    axes.set_xlabel("Network-epochs per second with recording, over the faster peer's")
    axes.set_title(title, fontsize="medium")
    axes.grid(axis="y", color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=130)
