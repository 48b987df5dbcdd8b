"""Arranges conditions in panels, colours and markers, by the roles `x`, `hue`, `col` and `row`.

Conditions are never averaged. Those that the roles don't tell apart get a marker each, which the
legend names. If there are too many, each is a thin line, and the title says how they differ.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.condition import Condition
from pcbias._conditions.naming import choices, varying
from pcbias._conditions.rules import format_value
from pcbias.analysis._figures import plots
from pcbias.analysis._figures.style import (
    GREEN,
    GREY,
    INK,
    PURPLE,
    RAW,
    RED,
    WHITENED,
    colour,
    wrap,
)
from pcbias.analysis._tables.selection import Selection
from pcbias.analysis._tables.summary import Summary

ROLES = "x", "hue", "col", "row"
MOST_PANELS = 30
_MOST_HUES = 10  # In the legend. Numbers may have more shades, of which it shows some.
_MOST_COLUMNS = 4  # With no `row`, more panels than this go on to another line.
_FEW = 4  # So many markers need no panels, and so many panels fit side by side.
_MARKERS = "osD^vP*<"
_CATEGORIES = INK, GREEN, PURPLE, RED  # Orange and blue mean raw and whitened.
_PANEL = 3.0, 2.5


@dataclass(frozen=True, eq=False)
class Shown:
    """A condition in a figure. `values` has its settings, its `dataset` and its `condition`."""

    id: str
    condition: Condition
    values: dict[str, Any]
    summary: Summary | None  # None if it has no usable member.

    @property
    def caveat(self) -> str | None:
        return self.summary.caveat if self.summary else None

    def of(self, keys: Sequence[str | None]) -> tuple[Any, ...]:
        return tuple(self.values.get(key or "") for key in keys)


def shown_in(selection: Selection) -> list[Shown]:
    """Each classifier's condition once. With no study, they are those that were only forecast."""
    found = [
        (id, condition, evidence.study.label, evidence.summaries.get(id))
        for evidence in selection.evidence
        for id, condition in evidence.study.conditions.items()
    ] or [(id, c, selection.rows[id]["dataset"], None) for id, c in selection.conditions.items()]
    by_id = {
        id: Shown(id, c, {"dataset": dataset, **c.settings(), "condition": id}, summary)
        for id, c, dataset, summary in found
        if c.has_answers
    }
    return list(by_id.values())


def keys_that_vary(shown: Sequence[Shown]) -> list[str]:
    datasets = {each.values["dataset"] for each in shown}
    return ["dataset"] * (len(datasets) > 1) + varying([each.condition for each in shown])


def check_roles(shown: Sequence[Shown], roles: Mapping[str, Any], xs: Sequence[str] = ()) -> None:
    """`xs` are what `x` may be, besides a setting."""
    keys = dict.fromkeys([*keys_that_vary(shown), *(k for each in shown for k in each.values)])
    for role, key in roles.items():
        if not isinstance(key, str) or key not in (valid := [*(xs if role == "x" else ()), *keys]):
            raise unknown(f"setting for {role}=", key, valid if isinstance(key, str) else keys)


class Facets:
    """`x` is given only if it is a setting. Without `hue`, `col` and `row`, it chooses them."""

    def __init__(
        self,
        shown: Sequence[Shown],
        x: str | None = None,
        hue: str | None = None,
        col: str | None = None,
        row: str | None = None,
    ) -> None:
        self.shown, self.x, named = shown, x, bool(hue or col or row)
        rest, self._along = self._split([key for key in (x, hue, col, row) if key])
        if not hue:
            usable = (key for key in rest if self._is_number(key) or self._count(key) <= _MOST_HUES)
            hue = "whiten" if "whiten" in rest else next(usable, None)
            rest = [key for key in rest if key != hue]
        if not named:
            col = self._take_facet(rest, None)
            row = col and self._take_facet(rest, col)
        self._hue, self._col, self._row, self._rest = hue, col, row, rest
        self.by_dataset = "dataset" in (col, row)
        self._colours = self._palette(hue) if hue else {}
        orders = list(map(self.values, rest))
        kinds = sorted({e.of(rest) for e in shown}, key=lambda k: [*map(list.index, orders, k)])
        self.crowded = len(kinds) > len(_MARKERS)
        self._markers = {kind: "." if self.crowded else _MARKERS[i] for i, kind in enumerate(kinds)}

        self._cells = list(itertools.product(self.values(row), self.values(col)))
        if len(self._cells) > MOST_PANELS:
            roles = " and ".join(f"{r}={k!r}" for r, k in (("col", col), ("row", row)) if k)
            raise InputError(
                f"With {roles} there would be {len(self._cells):,} panels, and a figure takes "
                f"{MOST_PANELS}. Choose fewer conditions with a keyword, or use hue= or x= instead."
            )
        self._columns = self._count(col) if row else min(self._count(col), _MOST_COLUMNS)
        self.figure, self.axes = plots.grid(len(self._cells), self._columns, _PANEL, sharey=True)
        for ax in () if self.by_dataset and not x else self.axes[1:]:
            ax.sharex(self.axes[0])

    def values(self, key: str | None) -> list[Any]:
        """Choices in their listed order, numbers ascending, and None where it doesn't apply."""
        found = dict.fromkeys(each.values.get(key or "") for each in self.shown)
        listed = [value for value in (None, *choices(key or "")) if value in found]
        others: list[Any] = [value for value in found if value not in listed]
        return listed + sorted(others, key=lambda v: math.inf if isinstance(v, str) else v)

    def panels(self) -> Iterator[tuple[Axes, list[list[Shown]]]]:
        """Each panel with its series. A series is one condition, or those that differ only in x."""
        cells: dict[Any, dict[Any, list[Shown]]] = defaultdict(lambda: defaultdict(list))
        for each in self.shown:
            cells[each.of([self._row, self._col])][each.of([self._hue, *self._rest])].append(each)
        for ax, cell in zip(self.axes, self._cells, strict=True):
            parts = {key: v for key, v in zip((self._row, self._col), cell, strict=True) if key}
            ax.set_title(wrap(", ".join(itertools.starmap(_label, parts.items())), 40))
            if not cells[cell]:
                ax.text(0.5, 0.5, "No condition", transform=ax.transAxes, ha="center", color=GREY)
            yield ax, list(cells[cell].values())

    def style(self, series: Sequence[Shown]) -> dict[str, Any]:
        own = {colour(each.condition) for each in series}
        shade = self._colours.get(series[0].of([self._hue])[0], INK if len(own) > 1 else own.pop())
        return {"color": shade, "marker": self._markers[series[0].of(self._rest)]}

    def finish(
        self, xlabel: str, ylabel: str, notes: Sequence[str], more: Mapping[str, dict[str, Any]]
    ) -> Figure:
        """Add the labels, the title and the legend, which ends with the entries in `more`."""
        for i, ax in enumerate(self.axes):
            ax.set_xlabel(xlabel if i >= len(self.axes) - self._columns else "")
            ax.set_ylabel("" if i % self._columns else ylabel)
            ax.grid(axis="y", color="#EEEEEE")
        entries = {wrap(label, 36): style for label, style in {**self._entries(), **more}.items()}
        width = self.figure.get_figwidth() + 0.9
        height = self.figure.get_figheight() + 0.5 * (len(self.axes) == 1)
        if entries:
            handles = [Line2D([], [], label=label, **style) for label, style in entries.items()]
            self.figure.legend(handles=handles, loc="outside right center", fontsize=8)
            lines = "\n".join(entries).splitlines()
            width, height = width + 0.062 * max(map(len, lines)), max(height, 1 + len(lines) / 5.5)
        datasets = self.values("dataset")
        notes = [f"{datasets[0]}: " * (len(datasets) == 1) + notes[0], *notes[1:]]
        if self.crowded:
            notes.append(f"Conditions of one colour differ in {_listed(self._rest)}.")
        if self._along:
            notes.append(f"Changing along with the settings shown: {_listed(self._along)}.")
        title = wrap(" ".join(notes), int(14 * width))
        self.figure.set_size_inches(width, height + 0.15 * title.count("\n"))
        self.figure.suptitle(title, size=8.5)
        return self.figure

    def _entries(self) -> dict[str, dict[str, Any]]:
        hues = list(self._colours.items())
        hues = hues[:: math.ceil(len(hues) / _MOST_HUES) or 1]
        entries = {_label(self._hue or "", v): {"color": shade, "lw": 2} for v, shade in hues}
        for kind, marker in self._markers.items() if self._rest and not self.crowded else ():
            parts = [_label(k, v) for k, v in zip(self._rest, kind, strict=True) if v is not None]
            label = " ".join(parts) or _label(self._rest[0], None)
            entries[label] = {"color": GREY, "marker": marker, "ls": ""}
        return entries

    def _count(self, *keys: str | None) -> int:
        return len({each.of(keys) for each in self.shown})

    def _is_number(self, key: str) -> bool:
        return not any(isinstance(value, str | bool) for value in self.values(key))

    def _split(self, roles: list[str]) -> tuple[list[str], list[str]]:
        """The other keys that tell conditions apart, and those that only change along with them."""
        rest, along = list[str](), list[str]()
        for key in (key for key in keys_that_vary(self.shown) if key not in roles):
            splits = self._count(*roles, *rest, key) > self._count(*roles, *rest)
            (rest if splits else along).append(key)
        return rest + ["condition"] * (self._count(*roles, *rest) < len(self.shown)), along

    def _take_facet(self, rest: list[str], beside: str | None) -> str | None:
        """From `rest`, a key that leaves no panel empty: a category before a number."""
        usable = [
            key
            for key in rest
            if self._count(key) <= _FEW < self._count(*rest)
            and self._count(key, beside) == self._count(key) * self._count(beside)
        ]
        if not usable:
            return None
        rest.remove(key := min(usable, key=lambda key: (self._is_number(key), -self._count(key))))
        return key

    def _palette(self, hue: str) -> dict[Any, Any]:
        values, ordered = [v for v in self.values(hue) if v is not None], self._is_number(hue)
        if not ordered and len(values) > _MOST_HUES:
            raise InputError(
                f"hue={hue!r} has {len(values):,} values, and only {_MOST_HUES} colours can be "
                "told apart. Choose fewer conditions with a keyword, or use x= or col= instead."
            )
        shades: Any = _CATEGORIES
        if hue == "whiten":
            shades = [RAW if value == "none" else WHITENED for value in values]
        elif ordered or len(values) > len(_CATEGORIES):
            shades = map(tuple, plots.shades(len(values)))
        absent = {None: GREY} if None in self.values(hue) else {}
        return absent | dict(zip(values, shades, strict=False))


def value_in_words(value: object) -> str:
    return "n/a" if value is None else format_value(value)


def _label(key: str, value: object) -> str:
    return f"{key}=" * (key != "dataset") + value_in_words(value)


def _listed(keys: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(keys[:-1]), keys[-1]]))
