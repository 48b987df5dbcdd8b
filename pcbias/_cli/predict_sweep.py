"""`pcbias predict SWEEP`: each condition's LOC and accuracy, with no training."""

from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from pcbias._base.defaults import preset_or_default
from pcbias._base.errors import InputError
from pcbias._cli import data_options, display, sweep_files
from pcbias._cli.display import say, warn
from pcbias._cli.export import destination, export, refuse_among_data
from pcbias._conditions.rules import OPEN_SHARE
from pcbias._run.forecast import forecast_sweep
from pcbias._run.plan import Plan
from pcbias._run.progress import Display, meter_for_here
from pcbias._run.units import PlannedEnsemble
from pcbias._store.ledger import Row
from pcbias._sweep import TARGET, plan_of
from pcbias.analysis._report.folder import write_report
from pcbias.analysis._tables.forecast import before_training


def command(options: Namespace) -> int:
    path = destination(options.out) if options.out else None
    target = OPEN_SHARE.parse("--target", TARGET if options.target is None else options.target)
    settings = sweep_files.overrides(options.set, options.dataset)
    sweep = sweep_files.find(options.sweep)
    plan = plan_of(sweep, preset_or_default(options.preset), settings, data_options.given(options))
    if path:
        refuse_among_data(path, plan.sources)
    store = forecast_sweep(plan, options.store, Display(say, warn, meter_for_here()))
    found = [(e, list(before_training(store, e.id, e.members, target))) for e in plan.ensembles]
    display.table(
        ["Condition", "Outside the theory", "N", "LOC", "Accuracy", f"Members for {target}"],
        (_line(plan, ensemble, rows[0]) for ensemble, rows in found),
        text_columns=2,
    )
    if all(rows[0]["accessibility"] is None for _, rows in found):
        raise InputError("No condition has a forecast, for the reasons above.")
    say("These are forecasts for the training split, with N networks a side.")
    if path:
        say(f"Wrote {export(_examples(plan, found), path):,} rows to {path}.")
    if any(store.survey().members.values()):
        write_report(store)
        say(f"Report: {store.report.where('index.html')}")
    else:
        say("Once the sweep has run in this store, its report will set the results beside them.")
    return 0


def _line(plan: Plan, ensemble: PlannedEnsemble, row: Row) -> list[object]:
    numbers = (row[key] for key in ("r_forecast", "accuracy_forecast"))
    shown = ("n/a" if number is None else f"{number:.3f}" for number in numbers)
    about = plan.describe(ensemble), row["outside"] or "", row["n_per_side"]
    return [*about, *shown, row["members_needed"] or "n/a"]


def _examples(plan: Plan, found: list[tuple[PlannedEnsemble, list[Row]]]) -> Iterator[pa.Table]:
    for ensemble, rows in found:
        for row in (row for row in rows if row["accessibility"] is not None):
            names = plan.datasets[ensemble.data_id].example_names(row["split"])
            keys = {key: pa.repeat(row[key], len(names)) for key in ("condition", "split")}
            own = {"example": np.arange(len(names), dtype=np.int32), "name": names}
            yield pa.table(keys | own | {"accessibility": row["accessibility"]})
