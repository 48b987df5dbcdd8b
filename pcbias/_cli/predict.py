"""`pcbias predict`: a linear network's order of learning, from the spectrum alone."""

from argparse import Namespace

import numpy as np

from pcbias._base.errors import InputError
from pcbias._cli import data_options, display, predict_sweep, sweep_files
from pcbias._cli.display import say, warn
from pcbias._cli.export import destination, export, refuse_among_data
from pcbias._conditions.grid import Grid
from pcbias._conditions.naming import shared
from pcbias._data.spectrum import log_spaced
from pcbias._run.predict import predict, require_theory
from pcbias._run.units import PlannedEnsemble
from pcbias._store.store import Store
from pcbias._sweep import Sweep, plan_of
from pcbias._theory.forecast import CONVERGED, Forecast
from pcbias.analysis._report.folder import read_table, write_report
from pcbias.analysis._stats.interval import in_words

_SHOWN_PCS = 8


def command(options: Namespace) -> int:
    if options.sweep:
        return predict_sweep.command(options)
    if options.preset is not None or options.target is not None:
        raise InputError("--preset and --target need a sweep, as in `pcbias predict loc`.")
    path = destination(options.out) if options.out else None
    overrides = sweep_files.overrides(options.set, options.dataset)
    sweep = Sweep("predict", quick=Grid())
    plan = plan_of(sweep, "quick", overrides, data_options.given(options))
    if path:
        refuse_among_data(path, plan.sources)
    require_theory(plan)
    plan.announce(say, warn)
    store, tables = Store(options.store, create=True), []
    for prediction in predict(plan, store):
        _show(prediction.ensemble, prediction.forecast)
        tables += prediction.examples
    if path:
        say(f"Wrote {export(tables, path):,} rows to {path}.")

    write_report(store)
    predicted = {ensemble.id for ensemble in plan.ensembles}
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


def _show(ensemble: PlannedEnsemble, found: Forecast) -> None:
    say(f"Forecast {ensemble.id} on {ensemble.dataset}: {shared([ensemble.condition])}")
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
