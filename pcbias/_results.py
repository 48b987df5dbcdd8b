"""A store's results, as data frames, figures and networks."""

import contextlib
import dataclasses
import html
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from pcbias._base.environment import location_or_default
from pcbias._base.errors import InputError, unknown
from pcbias._base.words import count
from pcbias._conditions.condition import LEARNING_TABLES, TORCHVISION, Condition
from pcbias._conditions.data import Data
from pcbias._conditions.part import Part
from pcbias._conditions.user_code.code import UserCode, capture, short_name
from pcbias._data.transforms import Transform
from pcbias._measurements._stored import built_in_tables, table_named
from pcbias._models.user import Network
from pcbias._store.schemas import DESCRIPTIONS
from pcbias._store.store import Store
from pcbias._theory.example_scores import NEIGHBOURS
from pcbias.analysis._claims.experiment import Experiment
from pcbias.analysis._report.content import Content
from pcbias.analysis._report.folder import current_table
from pcbias.analysis._tables.data_frames import (
    data_frame,
    experiments_table,
    is_stored,
    measured_columns,
    stored_table,
)
from pcbias.analysis._tables.derived import derived_tables
from pcbias.analysis._tables.derived.comparisons import comparison
from pcbias.analysis._tables.derived.scores import all_scores
from pcbias.analysis._tables.selection import Scope, Selection, latest_run
from pcbias.analysis._tables.summary import Summary

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure
    from torch import Tensor, nn

    from pcbias._run.plan import Plan

# The kinds of part whose code a reader may need: what each is called, and the method that takes it.
_ASKED_FOR = {"model": ("network", "network"), "transform": ("transform", "inputs")}


class Results:
    """Reads a store, and never writes to it. It needs neither the data, nor torch, nor Ray.

    `store` defaults to `$PCBIAS_STORE`, else `./results`. `sweep` keeps only the conditions and
    measurements of that sweep's latest run. The results that `Sweep.run` returns keep those of
    that run, even if the sweep is run again.
    """

    def __init__(
        self, store: str | os.PathLike[str] | None = None, *, sweep: str | None = None
    ) -> None:
        self._store = Store(location_or_default(store))
        self._scope: Scope | None = None
        if sweep is not None:
            self._store.freeze([sweep])
            self._scope = latest_run(self._store, sweep)
        self._summaries: dict[str, Summary] = {}
        # The user's code, which only the results of a run have.
        self._experiments: dict[str, Experiment] = {}
        self._code: dict[str, str] = {}  # Networks and transforms, by label.
        self._data: dict[str, Data] = {}  # Those in memory, by `data_id`.

    def table(self, name: str, /, **where: object) -> "pd.DataFrame":
        """Any stored or derived table, as tidy rows joined to their settings.

        A keyword keeps the rows that have its value, or any of a list of values. It may name one of
        the table's columns, a setting, `sweep`, `dataset` or `condition`.
        """
        return self._store.despite_damage(lambda: self._table(table_named(name), where))

    def figure(self, name: str, /, **where: object) -> "Figure":
        """A figure of the report, drawn anew. `table("figures")` lists them.

        Keywords choose its conditions, by a setting or by `sweep`, `dataset` or `condition`.
        "consistency" and "loc" also take `x`, `hue`, `col` and `row`, as seaborn means them. Each
        names a setting or "dataset".
        """
        from pcbias.analysis._report.figure_by_name import draw_named  # It imports Matplotlib.

        return self._store.despite_damage(
            lambda: draw_named(name, self._selection(), where, self._experiments)
        )

    def compare(self, a: str | Mapping[str, object], b: str | Mapping[str, object]) -> "pd.Series":
        """How `b` differs from `a`: a row of `effects`, with their correlation `r` and `ceiling`.

        Each is a condition's id, or a dict of the settings that choose one. They may differ in any
        number of settings, and be of different sweeps, but must have the same data.
        """
        row = self._store.despite_damage(lambda: comparison(self._selection(), a, b))
        return row.to_pandas().iloc[0].rename(None)

    def scores(self, *, neighbours: int = NEIGHBOURS) -> "pd.DataFrame":
        """A row for each condition and example, as `pcbias.analysis.scores` gives them."""
        return pa.concat_tables(all_scores(self._store, self._scope, neighbours)).to_pandas()

    def network(
        self, condition: str, member: int, *, model: Callable[..., Any] | None = None
    ) -> "nn.Module":
        """A trained member, on the CPU and in eval mode. The sweep needs `measure=["weights"]`.

        `condition` is an id, as tables give it. A store holds no code, so a network of your own
        needs its function as `model`, unless these results came from `Sweep.run`.
        """
        from pcbias._models.trained import trained_network

        found = self._selection().condition(condition)
        part = model if model is None or isinstance(model, Network) else Network(model)
        return trained_network(
            self._store, condition, self._with_code(found, "model", part), member
        )

    def inputs(
        self,
        condition: str,
        split: str = "train",
        *,
        data: Data | str | os.PathLike[str] | None = None,
        transform: Callable[..., Any] | None = None,
    ) -> "tuple[Tensor, Tensor]":
        """The inputs and labels of a split, as that condition's networks took them.

        A store doesn't hold the data, so they are read again from where its runs read them, or from
        `data`. A transform of your own needs its function, unless these came from `Sweep.run`.
        """
        from pcbias._run.stored_inputs import stored_inputs

        selection = self._selection()
        if not isinstance(transform, Transform | None):
            raise InputError(
                f"transform takes a function under @pcbias.transform, not {transform!r}."
            )
        found = self._with_code(selection.condition(condition), "transform", transform)
        row = selection.rows[condition]
        data = data if isinstance(data, Data | None) else Data(data)
        data = data or self._data.get(row["data_id"])
        return stored_inputs(self._store, row, found, split, data, transform)

    def __repr__(self) -> str:
        selection = self._selection()
        members = sum(len(selection.inventory.in_state(id, "done")) for id in selection.rows)
        sweeps = ", ".join(dict.fromkeys(study.sweep for study in selection.studies)) or "no sweep"
        sizes = f"{count(len(selection.rows), 'condition')}, {count(members, 'member')}"
        return f"<Results of {sweeps} in {self._store.location}: {sizes}>"

    def _repr_html_(self) -> str:
        return self._store.despite_damage(self._overview)

    def _selection(self) -> Selection:
        return Selection.of(self._store, self._scope, self._summaries)

    def _overview(self) -> str:
        from pcbias.analysis._report.overview import as_html

        tables = as_html(self._selection())
        return f"<p><b>{html.escape(repr(self)[1:-1])}</b></p>{tables}"

    def _table(self, name: str, where: dict[str, object]) -> "pd.DataFrame":
        derived = derived_tables().get(name)
        by_condition = derived.per_condition and derived.in_report if derived else _by_member(name)
        if by_condition and where:
            # The whole selection gives the better message, since it knows every value.
            with contextlib.suppress(InputError):
                part = Selection.of(self._store, self._scope, self._summaries, where)
                return self._table_of(name, where, part, reported=False)
        return self._table_of(name, where, self._selection())

    def _table_of(
        self, name: str, where: dict[str, object], whole: Selection, reported: bool = True
    ) -> "pd.DataFrame":
        """`reported` says that the report's table may serve."""
        if is_stored(name, whole):
            selection, columns = whole.narrowed(where, measured_columns(name, whole, where))
            return data_frame(name, stored_table(name, selection), selection, columns)
        if derived := derived_tables().get(name):
            selection, columns = whole.narrowed(where)
            if not derived.in_report:
                return data_frame(name, derived.parts(selection), selection, columns)
            if derived.from_experiments:
                table = _of_experiments(name, whole)
            elif derived.pools_conditions and selection.rows.keys() != whole.rows.keys():
                table = derived.compute(selection)
            elif not reported or (table := current_table(name, whole)) is None:
                table = derived.about(selection, whole)
            return data_frame(name, [selection.matching_rows(table)], selection, columns)
        return experiments_table(name, lambda each: _of_experiments(name, each), whole, where)

    def _with_code(self, condition: Condition, kind: str, given: Part | None) -> Condition:
        """With the code of its model or its transform, if that is the user's."""
        label = condition[kind]
        if not isinstance(label, UserCode) or label.startswith(TORCHVISION):
            return condition
        name, (word, method) = short_name(label), _ASKED_FOR[kind]
        if given is None and label not in self._code and condition.classifier:
            raise InputError(
                f"{name} is a {word} of your own, and a store holds no code. "
                f"Give its function, as in {method}(..., {kind}={name})."
            )
        code = capture(given.function, given.version) if given else self._code.get(label, label)
        # The label stays the stored one, since the member's seeds come from it.
        loaded = UserCode(label)
        loaded.pickled = getattr(code, "pickled", None)
        changed: dict[str, Any] = {kind: loaded}
        return dataclasses.replace(condition, **changed)


def results_of_run(store: Store, plan: "Plan", experiments: Mapping[str, Experiment]) -> Results:
    """The results of one run, with the user's code and data. `experiments` are by sweep."""
    results = Results(store.location)
    results._scope = {sweep.name: list(own) for sweep, own in plan.asked.items()}
    results._store.freeze(results._scope)
    labels = (each.condition[kind] for each in plan.ensembles for kind in _ASKED_FOR)
    results._experiments, results._code = dict(experiments), {label: label for label in labels}
    results._data = {id: data for data, id in plan.sources.items() if not _is_path(data)}
    return results


def _is_path(data: Data) -> bool:
    """The store's log finds those again, even from another folder."""
    return isinstance(data.source, str)


def _by_member(name: str) -> bool:
    return name in (*LEARNING_TABLES, "members", *built_in_tables())


def _of_experiments(name: str, selection: Selection) -> pa.Table:
    """A table that experiments fill: from a current report, or else by running them."""
    if (table := current_table(name, selection)) is not None:
        return table
    if name not in (tables := Content(selection).experiment_tables):
        stored = {*DESCRIPTIONS, "members", *map(short_name, selection.inventory.tables)}
        known = {*tables, *derived_tables(), *stored} - {"assessments"}
        raise unknown("table", name, sorted(known))
    return tables[name]
