"""What goes into a figure's CSV file: rows of a derived table, or else what the figure draws."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection, PolyCollection, QuadMesh
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Polygon, Rectangle, StepPatch

from pcbias.analysis._tables.declaration import DerivedTable
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.selection import Selection

_TEXTS = "panel", "title", "x_label", "y_label", "mark", "series", "colour"
_DRAWN = pa.schema(
    [(name, pa.string()) for name in _TEXTS]
    + [(name, pa.float64()) for name in ("x", "y", "value")]
    + [("x_tick", pa.string()), ("y_tick", pa.string())]
)
_Mark = tuple[str, Any, Any, np.ndarray]  # Its kind, artist, colour, and rows of x, y and a value.


def rows_of(table: DerivedTable, evidence: Evidence, ids: Collection[str] = ()) -> pa.Table:
    """A study's rows, or those of some conditions, after the settings that vary."""
    study, whole = evidence.study, Selection.of_study(evidence)
    rows = table.about(whole.of_studies([study.only(ids)]), whole) if ids else table.compute(whole)
    settings = np.array([study.row_of(id) for id in study.conditions]).T
    for key in (k for k in ("condition_b", "condition_a", "condition") if k in rows.column_names):
        places = pc.index_in(rows[key], pa.array(list(study.conditions)))
        for name, values in list(zip(study.headings, settings, strict=True))[::-1]:
            name += key.removeprefix("condition")
            name += "_setting" * (name in rows.column_names)
            rows = rows.add_column(0, name, pa.array(values).take(places))
    return rows


def drawn(figure: Figure) -> pa.Table:
    """A row for each point of a line, dot, corner of a band, bar and cell of a heat map."""
    parts = [_DRAWN.empty_table()]
    panels = (ax for ax in figure.axes if ax.get_label() != "<colorbar>")
    for panel, ax in enumerate(panels, 1):
        ticks = _named_ticks(ax.xaxis), _named_ticks(ax.yaxis)
        for number, (kind, artist, colour, points) in enumerate(_marks(ax), 1):
            label = str(artist.get_label())
            series = str(number) if label.startswith("_") or not label else label
            shade = to_hex(colour) if colour is not None else None
            texts = str(panel), ax.get_title(), ax.get_xlabel(), ax.get_ylabel(), kind, series
            columns = [pa.repeat(pa.scalar(t, pa.string()), len(points)) for t in (*texts, shade)]
            columns += [pa.array(values, from_pandas=True) for values in points.T]
            columns += [pa.nulls(len(points), pa.float64())] * (3 - points.shape[1])
            for names, values in zip(ticks, points.T.round(), strict=False):
                columns.append(pa.array(map(names.get, values.tolist()), pa.string()))
            parts.append(pa.Table.from_arrays(columns, schema=_DRAWN))
    return pa.concat_tables(parts)


def _marks(ax: Axes) -> Iterator[_Mark]:
    """Those in the data's coordinates, which leaves out rules such as `axhline`."""
    for line in (line for line in ax.lines if line.get_transform() == ax.transData):
        kind = "dots" if line.get_linestyle() == "None" else "line"
        yield kind, line, line.get_color(), _floats(line.get_xydata())
    for each in ax.collections:
        if isinstance(each, PathCollection):
            values = [] if each.get_array() is None else [_floats(each.get_array())]
            yield "dots", each, None, np.column_stack([_floats(each.get_offsets()), *values])
        elif isinstance(each, LineCollection | PolyCollection):
            kind = "segment" if isinstance(each, LineCollection) else "band"
            for path in each.get_paths():
                yield kind, each, None, _floats(path.vertices).reshape(-1, 2)
        elif isinstance(each, QuadMesh):
            yield from _cells(each)
    for patch in ax.patches:
        if isinstance(patch, Rectangle) and patch.get_data_transform() == ax.transData:
            x, y, width, height = patch.get_bbox().bounds
            yield "bar", patch, patch.get_facecolor(), _floats([[x, y], [x + width, y + height]])
        elif isinstance(patch, StepPatch | Polygon):
            yield "outline", patch, None, _floats(patch.get_path().vertices)
    for image in ax.images:
        yield from _cells(image)


def _cells(artist: Any) -> Iterator[_Mark]:
    """By column and row. A colour photo has no values."""
    if (values := _floats(artist.get_array())).ndim == 2:
        row, column = np.indices(values.shape).reshape(2, -1)
        yield "cell", artist, None, np.column_stack([column, row, values.ravel()])


def _named_ticks(axis: Any) -> dict[float, str]:
    """The labels of an axis of categories, whose places are consecutive whole numbers."""
    places, labels = axis.get_majorticklocs(), (t.get_text() for t in axis.get_majorticklabels())
    if not np.array_equal(places, np.arange(len(places))):
        return {}
    names = dict(zip(map(float, places), labels, strict=True))
    return {} if all(name == f"{place:g}" for place, name in names.items()) else names


def _floats(values: Any) -> np.ndarray:
    return np.ma.filled(np.ma.asarray(values, float), np.nan)
