"""`pcbias predict`: a linear network's order of learning, from the spectrum alone."""

from argparse import Namespace

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._cli import display, sweep_files
from pcbias._cli.display import say, warn
from pcbias._cli.export import destination, export
from pcbias._data.dataset import Dataset
from pcbias._data.prepare import Preparer
from pcbias._data.spectrum import log_spaced
from pcbias._run.plan import Plan, stored_preparer
from pcbias._run.register import register_condition, register_dataset, register_forecast
from pcbias._run.units import PlannedEnsemble
from pcbias._spec.settings import shared
from pcbias._store.store import Store
from pcbias._sweep import Grid, Sweep
from pcbias._theory.forecast import CONVERGED, Forecast
from pcbias.analysis._claims.findings import in_words
from pcbias.analysis._report.folder import read_table, write_report

_SHOWN_PCS = 8


def command(options: Namespace) -> int:
    path = destination(options.out) if options.out else None
    overrides = sweep_files.overrides(options.set, options.dataset)
    sweep = Sweep("predict", quick=Grid())
    plan = Plan(sweep, "quick", overrides, sweep_files.data_options(options))
    if not all(cell.condition.plain_descent for cell in plan.cells):
        raise InputError(
            "The theory is of model=linear under plain SGD. "
            "Leave out bias, momentum, weight_decay, optimizer, flip and crop."
        )
    for warning in plan.warnings:
        warn(warning)
    store, tables = Store(options.store, create=True), []
    for dataset in plan.datasets.values():
        register_dataset(store, dataset)
        preparer = stored_preparer(dataset, store)
        for cell in (cell for cell in plan.cells if cell.data_id == dataset.id):
            found = register_forecast(store, preparer, cell.condition)
            register_condition(store, preparer, cell.condition)
            _show(cell, found)
            tables += _rows(cell, dataset, preparer, found)
    if path:
        say(f"Wrote {export(tables, path):,} rows to {path}.")

    write_report(store)
    predicted = {cell.id for cell in plan.cells}
    if rows := [row for row in read_table(store, "forecast") if row["forecast"] in predicted]:
        display.table(
            ["Forecast", "Trained ensemble", "Networks", "Correlation"],
            ([r["forecast"], r["settings"], r["members"], in_words(r, "r")] for r in rows),
            text_columns=2,
        )
    else:
        say("The report will compare this with any ensemble that is trained on the same data.")
    say(f"Report: {store.report.where('index.html')}")
    return 0


def _show(cell: PlannedEnsemble, found: Forecast) -> None:
    say(f"Forecast {cell.id} on {cell.data.name}: {shared([cell.condition])}")
    pcs = log_spaced(len(found.eigenvalues), _SHOWN_PCS)
    display.table(
        ["PC", "Eigenvalue", f"Epochs to within {CONVERGED:.0%}", "Left after the last epoch"],
        (
            [
                f"{j + 1:,}",
                f"{found.eigenvalues[j]:.3g}",
                f"{epochs:.3g}" if np.isfinite(epochs := found.epochs_to_converge[j]) else "never",
                f"{found.remaining[j]:.0%}",
            ]
            for j in pcs - 1
        ),
        text_columns=0,
    )
    means = (f"{scores.mean():.3f} ({split})" for split, scores in found.accessibility.items())
    say(f"Mean accessibility: {', '.join(means)}.")
    if found.overshooting:
        warn(
            f"At this lr, steps overshoot along {found.overshooting} of the top PCs. The forecast "
            "takes those to settle at once, and leaves out the noise that they add."
        )


def _rows(
    cell: PlannedEnsemble, dataset: Dataset, preparer: Preparer, found: Forecast
) -> list[pa.Table]:
    labels = dict(zip(found.accessibility, preparer.labels(cell.condition), strict=True))
    return [
        pa.table(
            {
                "condition": pa.repeat(cell.id, len(scores)),
                "split": pa.repeat(split, len(scores)),
                "example": np.arange(len(scores), dtype=np.int32),
                "name": dataset.example_names(split),
                "label": labels[split].astype(np.int32),
                "accessibility": scores,
            }
        )
        for split, scores in found.accessibility.items()
    ]
