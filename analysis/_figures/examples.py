"""One condition's training examples: the data map, galleries, and the scores' correlations."""

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias.analysis._claims.outputs import Gallery
from pcbias.analysis._figures.plots import grid
from pcbias.analysis._figures.style import INK, STEPS, wrap
from pcbias.analysis._tables.derived.scores import FROM_DATA, FROM_TRAINING

_SHOWN = 24
_MOST_DOTS = 20_000
_TRUSTED = 0.9  # The test accuracy from which a model's mistakes cast doubt on the labels.


def galleries(
    store: Store, data_id: str, scores: pa.Table, test_accuracy: float | None
) -> list[Gallery]:
    epoch, aum, learned = (scores[name].to_numpy() for name in ("learned_epoch", "aum", "learned"))
    in_order = np.lexsort((-aum, epoch))
    in_order = in_order[learned[in_order] > 0.5]
    shown = min(_SHOWN, -(-len(in_order) // 2))
    by_margin = np.argsort(aum, kind="stable")[: min(_SHOWN, -(-len(aum) // 4))]
    thumbnails = store.table("examples", data_id, ["thumbnail"])["thumbnail"]

    def rows(examples: np.ndarray) -> list[Row]:
        return scores.take(examples).append_column("png", thumbnails.take(examples)).to_pylist()

    return [
        Gallery("Learned first", "Correct soonest, and from then on.", rows(in_order[:shown])),
        Gallery(
            "Learned last",
            "The latest of those that most networks do learn.",
            rows(in_order[::-1][:shown]),
        ),
        Gallery(*_of_the_hardest(test_accuracy, float(aum.min())), rows(by_margin)),
    ]


def _of_the_hardest(test_accuracy: float | None, lowest: float) -> tuple[str, str]:
    """The title and caption of the gallery of hardest examples."""
    about = "The lowest area under the margin. Below 0, the networks mostly prefer another class."
    if test_accuracy is None:
        return "Hardest", f"{about} With no test split, that says nothing of their labels."
    about += f" This model gets {test_accuracy:.0%} of the test split right"
    if test_accuracy < _TRUSTED:
        return "Hardest", f"{about}, which is too few to cast doubt on a label."
    title = "Hardest, with labels worth checking" if lowest < 0 else "Hardest"
    return title, f"{about}, so such a label may be wrong, or the example beyond the model."


def data_map(scores: pa.Table, title: str) -> Figure:
    figure, (ax,) = grid(1, size=(5.2, 3.8))
    shown = np.random.default_rng(0).permutation(len(scores))[:_MOST_DOTS]
    x, y, c = (scores[n].to_numpy()[shown] for n in ("variability", "confidence", "accessibility"))
    size = np.clip(8000 / len(x), 2, 16)
    dots = ax.scatter(x, y, size, c, cmap=STEPS, vmin=0, vmax=1, linewidths=0, rasterized=True)
    figure.colorbar(dots, label="Accessibility")
    ax.set(xlabel="Variability", ylabel="Confidence", ylim=(-0.02, 1.02), title=wrap(title, 60))
    return figure


def correlation_matrix(rows: list[Row], title: str) -> Figure:
    names = [*FROM_TRAINING, *FROM_DATA]
    matrix = np.full((len(names), len(names)), np.nan)
    figure, (ax,) = grid(1, size=(5.8, 4.8))
    for row in rows:
        j, i = sorted(names.index(row[key]) for key in ("score_a", "score_b"))
        matrix[i, j] = r = row["r"]
        shade = "white" if abs(r) > 0.6 else INK
        ax.text(j, i - 1, f"{r:.2f}", ha="center", va="center", size=7.5, color=shade)
    image = ax.imshow(matrix[1:, :-1], cmap="PRGn", vmin=-1, vmax=1)
    figure.colorbar(image, shrink=0.7, label="Spearman's correlation")
    ax.set_xticks(range(len(names) - 1), names[:-1], rotation=40, ha="right")
    ax.set_yticks(range(len(names) - 1), names[1:])
    ax.set_title(wrap(title, 60))
    return figure
