"""One look for every figure, and one colour per meaning (Okabe and Ito's palette)."""

import contextlib
import io
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest.mock import patch

import matplotlib
import pyarrow as pa
from fontTools import subset
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pcbias._base.errors import InputError
from pcbias._conditions.condition import Condition
from pcbias.analysis._figures.data import drawn
from pcbias.analysis._tables.csv_text import as_csv

RAW, WHITENED = "#E69F00", "#0072B2"  # As in the paper's Fig. 6.
GREEN, PURPLE, RED = "#009E73", "#CC79A7", "#D55E00"  # For contrasts within one figure.
INK, GREY = "#222222", "#9A9A9A"
STEPS = "viridis"  # For an ordered quantity.
DPI = 160
_AMPLIFIED = {"none": "o", "top": "^", "bottom": "v"}

RC: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.linewidth": 1.3,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # A dataset may have a $ in its name.
    "axes.formatter.use_mathtext": False,
}


def colour(condition: Condition) -> str:
    return WHITENED if condition.whitened else RAW


def colour_label(condition: Condition) -> str:
    """What its colour means, for a legend or a title."""
    titles = (call.part.title for call in condition.calls("transform"))
    return ", ".join(filter(None, titles)) if condition.whitened else "raw"


def look(condition: Condition) -> dict[str, Any]:
    """Colour shows whitening, dashes and open markers shuffled labels, triangles amplified PCs."""
    shuffled = condition.labels == "shuffled"
    return {
        "color": colour(condition),
        "linestyle": "--" if shuffled else "-",
        "marker": _AMPLIFIED[condition.amplify],
        "markerfacecolor": "white" if shuffled else colour(condition),
    }


def add_key(figure: Figure, conditions: Iterable[Condition]) -> None:
    """A legend for the parts of `look` that these conditions use."""
    entries: dict[str, dict[str, Any]] = {}
    for c in sorted(conditions, key=lambda c: (c.amplified, c.labels, c.whitened)):
        entries[colour_label(c)] = {"color": colour(c), "marker": "o"}
        if c.labels == "shuffled":
            entries["shuffled labels"] = {"color": INK, "ls": "", "marker": "o", "mfc": "white"}
        if c.amplified:
            entries[f"{c.amplify} PCs amplified"] = {"color": INK, "marker": _AMPLIFIED[c.amplify]}
    handles = [Line2D([], [], label=label, **style) for label, style in entries.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles))


def wrap(text: str, width: int) -> str:
    return textwrap.fill(text, width, break_on_hyphens=False)


@contextlib.contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(RC), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def figure_from(draw: Any) -> Figure:
    """The figure that a picture's `draw` is or returns. It may also give the figure's axes."""
    made = draw() if callable(draw) else draw
    if not isinstance(figure := getattr(made, "figure", None), Figure):
        raise InputError(f"a picture needs a Matplotlib Figure, not a {type(made).__name__}")
    if figure.canvas.manager:  # pyplot would keep it in memory, and a notebook would show it.
        from matplotlib import pyplot

        pyplot.close(figure)
    return figure


def _without_layout_tables() -> contextlib.AbstractContextManager[object]:
    """A PDF places each glyph itself, and would spend most of its time subsetting these."""
    load_font = subset.load_font

    def load_bare(*arguments: Any) -> Any:
        font = load_font(*arguments)
        for table in {"GSUB", "GPOS", "GDEF", "MATH"} & {*font.keys()}:
            del font[table]
        return font

    return patch.object(subset, "load_font", load_bare)


def _lay_out(figure: Figure, dpi: int) -> None:
    """Once, for every format. With a layout engine, `savefig` would draw each of them twice."""
    if engine := figure.get_layout_engine():
        FigureCanvasAgg(figure)
        figure.set_dpi(dpi)
        engine.execute(figure)
        figure.set_layout_engine(None)


def render(
    draw: Any, dpi: int = DPI, pdf: bool = True, data: Callable[[], pa.Table] | None = None
) -> dict[str, bytes]:
    """A figure's files by suffix, with a CSV beside the PDF. One figure gives the same bytes."""
    files = {}
    with styled(), _without_layout_tables():
        _lay_out(figure := figure_from(draw), dpi)
        for suffix in ("png", "pdf") if pdf else ("png",):
            buffer = io.BytesIO()
            metadata = {"CreationDate": None} if suffix == "pdf" else None
            figure.savefig(buffer, format=suffix, dpi=dpi, metadata=metadata)
            files[suffix] = buffer.getvalue()
        if pdf:
            files["csv"] = as_csv(data() if data else drawn(figure))
    return files
