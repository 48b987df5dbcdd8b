"""Sweeps: named grids of conditions, in up to four presets.

`import pcbias` loads this file, so whatever is slow to import is imported where it is used.
"""

import argparse
import dataclasses
import functools
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from pcbias._base.environment import location_or_default, preset_or_default
from pcbias._base.errors import InputError, unknown
from pcbias._base.terminal import exit_after
from pcbias._conditions.data import OPTIONS
from pcbias._conditions.grid import PRESETS, Changes, Grid, checked_name
from pcbias._conditions.rules import OPEN_SHARE, POSITIVE, listed
from pcbias._sweep.options import (
    CHECKPOINT_EVERY,
    PATIENCE,
    RUN_SUMMARY,
    TARGET,
    add_run_options,
    data_of,
    settings_of,
)

if TYPE_CHECKING:
    import pandas as pd

    from pcbias._measurements._declaration import Measurement
    from pcbias._results import Results
    from pcbias._run.plan import Plan
    from pcbias._sweep.stages import Preset
    from pcbias.analysis._claims.experiment import Experiment


class Sweep:
    """For each preset a grid, or a list of grids whose conditions are pooled.

    Predictions, accessibility and learning curves are always recorded. `measure` asks for more:
    built-in measurements by name, and functions under `@pcbias.measurement`.

    `analysis` is the experiment whose measurements, figures and claims the sweep gets: a built-in
    one by name, or a function under `@pcbias.experiment`.

    `neighbours` asks for each example's nearest neighbours, and so its discriminability, even where
    the search is long.
    """

    def __init__(
        self,
        name: str,
        *,
        quick: Grid | Sequence[Grid] = (),
        cpu: Grid | Sequence[Grid] = (),
        overnight: Grid | Sequence[Grid] = (),
        paper: Grid | Sequence[Grid] = (),
        measure: "Sequence[str | Measurement] | Measurement" = (),
        analysis: "str | Experiment" = "loc",
        neighbours: bool = False,
    ) -> None:
        from pcbias.analysis._claims import experiment

        self.name, self.analysis = checked_name(name), experiment.checked(analysis)
        self._measure, self._neighbours = _checked_measurements(measure), bool(neighbours)
        if not isinstance(analysis, str):
            _checked_measurements(analysis.measure)
        given = zip(PRESETS, (quick, cpu, overnight, paper), strict=True)
        self._presets: dict[str, list[Grid]] = {k: listed(grids) for k, grids in given if grids}
        grids = [grid for preset in self._presets.values() for grid in preset]
        if not grids or not all(isinstance(grid, Grid) for grid in grids):
            raise InputError(f"Sweep {name!r} needs a Grid for one of {', '.join(PRESETS)}.")

    @functools.cached_property
    def measure(self) -> "tuple[str | Measurement, ...]":
        """What it was given, and then what its experiment needs."""
        return *self._measure, *self._experiment.measure

    def run(
        self,
        preset: str | None = None,
        store: str | os.PathLike[str] | None = None,
        *,
        inline: bool = False,
        report: bool = True,
        progress: bool = True,
        neighbours: bool | None = None,
        checkpoint_every: float = CHECKPOINT_EVERY,
        patience: float = PATIENCE,
        **settings: object,
    ) -> "Results":
        """Train what the store lacks, as `pcbias run` does, and return this run's results.

        Further keywords replace the grid's settings, as `--set` does, or give the data's options,
        such as `subsample`. `inline` trains in this process, with no Ray. `report=False` leaves the
        report and MLflow as they are, and `progress=False` prints nothing. `neighbours`
        turns the neighbour search on or off, whatever the sweep wants.

        Raises `InputError` for bad input, and `Error` if members could not be stored.
        """
        from pcbias._results import results_of_run
        from pcbias._run.execution import Execution
        from pcbias._run.progress import python_display
        from pcbias._sweep.stages import run_stages

        limits = {"checkpoint_every": checkpoint_every, "patience": patience}
        checkpoint_every, patience = (POSITIVE.parse(*limit) for limit in limits.items())
        how = Execution(inline, checkpoint_every, patience, neighbours)
        chosen = _preset_of(self, preset, *_split(settings))
        display = python_display(progress)
        outcome = run_stages(chosen, location_or_default(store), how, display, report)
        if outcome.error:
            raise outcome.error
        experiments = {sweep.name: each for sweep, each in chosen.experiments.items()}
        return results_of_run(outcome.store, outcome.plan, experiments)

    def predict(
        self,
        preset: str | None = None,
        store: str | os.PathLike[str] | None = None,
        *,
        target: float = TARGET,
        progress: bool = True,
        **settings: object,
    ) -> "pd.DataFrame":
        """Forecast each condition, as `pcbias predict SWEEP` does. Nothing is trained.

        A row is a condition and a split. `members_needed` is the ensemble whose halves would reach
        an LOC of `target`. The other arguments are those of `run`.
        """
        from pcbias._run.predict import forecast_sweep
        from pcbias._run.progress import python_display
        from pcbias.analysis._tables.derived.forecasts import forecast_frame

        target = OPEN_SHARE.parse("target", target)
        plan = plan_of(self, preset, *_split(settings))
        filled = forecast_sweep(plan, location_or_default(store), python_display(progress))
        asked = ((e.id, e.dataset, e.condition, e.members) for e in plan.ensembles)
        return forecast_frame(filled, asked, target)

    def main(self, argv: Sequence[str] | None = None) -> NoReturn:
        """Run the sweep with the options of `pcbias run`, and exit with its status."""
        parser = argparse.ArgumentParser(sys.argv[0], description=RUN_SUMMARY, allow_abbrev=False)
        add_run_options(parser)
        options = parser.parse_args(argv)
        options.typed = ["python", sys.argv[0], *(sys.argv[1:] if argv is None else argv)]
        exit_after(functools.partial(run_command, self, options), resumable=True)

    def __repr__(self) -> str:
        return f"<Sweep {self.name}>"

    @property
    def _experiment(self) -> "Experiment":
        from pcbias.analysis._claims.experiment import find

        return find(self.analysis) if isinstance(self.analysis, str) else self.analysis

    @property
    def _sweeps(self) -> Sequence["Sweep"]:
        return [self]


class Suite(Sweep):
    """Several sweeps that run as one, and keep their own names in the store."""

    def __init__(self, name: str, sweeps: Sequence[Sweep]) -> None:
        self.name, self.analysis, self.measure, self.sweeps = name, "", (), sweeps

    @property
    def _sweeps(self) -> Sequence[Sweep]:
        return self.sweeps


def run_command(sweep: Sweep, options: argparse.Namespace) -> int:
    """`pcbias run`, once it has the sweep. Returns the exit status."""
    from pcbias._sweep.command import run_and_print

    preset = _preset_of(sweep, options.preset, settings_of(options), data_of(options))
    run_and_print(dataclasses.replace(preset, command=options.typed), options)
    return 0


def plan_of(
    sweep: Sweep,
    preset: str | None,
    settings: Mapping[str, object],
    data: Mapping[str, object] | None = None,
    fetch: bool = True,
) -> "Plan":
    """The first stage of a run, alone."""
    from pcbias._sweep.stages import plan_preset

    return plan_preset(_preset_of(sweep, preset, settings, data or {}), fetch)


def _preset_of(
    sweep: Sweep, preset: str | None, settings: Mapping[str, object], data: Mapping[str, object]
) -> "Preset":
    """`settings` replace the grids' axes, and `data` the fields of every `Data`."""
    from pcbias._run.plan import Declaration
    from pcbias._sweep.stages import Preset
    from pcbias.analysis._claims.experiment import PAPERS

    preset, experiments = preset_or_default(preset), {}
    for each in sweep._sweeps:
        # In a suite, a sweep with no `overnight` preset needs no more than its `cpu` one.
        cpu_will_do = preset == "overnight" and each is not sweep and preset not in each._presets
        if (grids := each._presets.get("cpu" if cpu_will_do else preset)) is None:
            raise unknown(f"preset of {each.name}", preset, each._presets)
        label = each._experiment.label
        warn = each.name not in PAPERS  # Those sweeps mean to measure only some conditions.
        neighbours = each._neighbours or each._experiment.wants_neighbours
        declaration = Declaration(each.name, grids, each.measure, label, warn, neighbours)
        experiments[declaration] = each._experiment
    return Preset(sweep.name, experiments, Changes(settings, data))


def _split(keywords: Mapping[str, object]) -> tuple[dict[str, object], dict[str, object]]:
    """The settings, and the fields of `Data`."""
    data = {key: value for key, value in keywords.items() if key in OPTIONS}
    return {key: value for key, value in keywords.items() if key not in data}, data


def _checked_measurements(given: Any) -> list[Any]:
    from pcbias._measurements._declaration import find_measurement
    from pcbias.analysis._tables.derived import refuse_our_table_names

    for found in map(find_measurement, measurements := listed(given)):
        if not found.built_in:
            refuse_our_table_names("A measurement", found.name)
    return measurements
