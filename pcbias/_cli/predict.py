"""`pcbias predict`: forecast a sweep, or with no sweep one linear network in closed form."""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._base.terminal import say, table, warn
from pcbias._cli.export import destination, export, refuse_among_data
from pcbias._cli.run import find_sweep
from pcbias._conditions.grid import Grid
from pcbias._conditions.naming import shared
from pcbias._conditions.rules import OPEN_SHARE
from pcbias._data.spectrum import log_spaced
from pcbias._run.ensemble import PlannedEnsemble
from pcbias._run.plan import Plan
from pcbias._run.predict import forecast_sweep, predict_in_closed_form, require_closed_form
from pcbias._run.progress import Display, meter_for_here
from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias._sweep.options import TARGET, data_of, settings_of
from pcbias._sweep.sweep import Sweep, plan_of
from pcbias._theory.closed_form import CONVERGED, ClosedForm
from pcbias.analysis._report.folder import read_table, write_report
from pcbias.analysis._stats.interval import in_words
from pcbias.analysis._tables.derived.forecasts import before_training

_SHOWN_PCS = 8


def command(options: Namespace) -> int:
    if not options.sweep and (options.preset is not None or options.target is not None):
        raise InputError("--preset and --target need a sweep, as in `pcbias predict loc`.")
    out = destination(options.out) if options.out else None
    target = OPEN_SHARE.parse("--target", TARGET if options.target is None else options.target)
    sweep = find_sweep(options.sweep) if options.sweep else Sweep("predict", quick=Grid())
    preset = options.preset if options.sweep else "quick"
    plan = plan_of(sweep, preset, settings_of(options), data_of(options))
    if out:
        refuse_among_data(out, list(plan.sources))
    if options.sweep:
        _predict_sweep(plan, options.store, target, out)
    else:
        _predict_in_closed_form(plan, options.store, out)
    return 0


def _predict_sweep(plan: Plan, location: str, target: float, out: Path | None) -> None:
    store = forecast_sweep(plan, location, Display(say, warn, meter_for_here()))
    found = [(e, list(before_training(store, e.id, e.members, target))) for e in plan.ensembles]
    found = [(ensemble, rows) for ensemble, rows in found if rows]
    table(
        ["Condition", "Outside the theory", "N", "LOC", "Accuracy", f"Members for {target}"],
        ([plan.describe(ensemble), *_cells(rows[0])] for ensemble, rows in found),
        text_columns=2,
    )
    if all(rows[0]["accessibility"] is None for _, rows in found):
        raise InputError("No condition has a forecast, for the reasons above.")
    say("These are forecasts for the training split. LOC compares two halves of N networks each.")
    say(f'Their curves of κ: pcbias.Results({store.location!r}).figure("consistency").')
    splits = ((e, row) for e, rows in found for row in rows if row["accessibility"] is not None)
    _write(
        out, (_examples(plan, e, r["split"], accessibility=r["accessibility"]) for e, r in splits)
    )
    if any(store.inventory().members.values()):
        write_report(store)
        say(f"Report: {store.report.where('index.html')}")
    else:
        say("Once the sweep has run in this store, its report will compare the results with these.")


def _cells(row: Row) -> list[object]:
    numbers = (row[key] for key in ("r_forecast", "accuracy_forecast"))
    shown = ("n/a" if number is None else f"{number:.3f}" for number in numbers)
    return [row["outside"] or "", row["n_per_side"], *shown, row["members_needed"] or "n/a"]


def _predict_in_closed_form(plan: Plan, location: str, out: Path | None) -> None:
    require_closed_form(plan)
    plan.announce(say, warn)
    store, tables = Store(location, create=True), []
    for each in predict_in_closed_form(plan, store, warn):
        _show_pcs(each.ensemble, each.found)
        for (split, scores), y in zip(each.found.accessibility.items(), each.labels, strict=True):
            columns = {"label": y.astype(np.int32), "accessibility": scores}
            tables.append(_examples(plan, each.ensemble, split, **columns))
    _write(out, tables)

    write_report(store)
    predicted = {ensemble.id for ensemble in plan.ensembles}
    if rows := [row for row in read_table(store, "forecast") if row["forecast"] in predicted]:
        table(
            ["Forecast", "Trained ensemble", "Networks", "Correlation"],
            ([r["forecast"], r["settings"], r["members"], in_words(r, "r")] for r in rows),
            text_columns=2,
        )
    else:
        say("The report will compare this with any ensemble that is trained on the same data.")
    say(f"Report: {store.report.where('index.html')}")


def _show_pcs(ensemble: PlannedEnsemble, found: ClosedForm) -> None:
    say(f"Forecast {ensemble.id} on {ensemble.dataset}: {shared([ensemble.condition])}")
    pcs = log_spaced(len(found.eigenvalues), _SHOWN_PCS)
    table(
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


def _examples(plan: Plan, ensemble: PlannedEnsemble, split: str, **columns: np.ndarray) -> pa.Table:
    """One split's rows of the file that `--out` names."""
    names = plan.datasets[ensemble.data_id].example_names(split)
    n = len(names)
    keys = {"condition": pa.repeat(ensemble.id, n), "split": pa.repeat(split, n)}
    return pa.table({**keys, "example": np.arange(n, dtype=np.int32), "name": names, **columns})


def _write(out: Path | None, tables: Iterable[pa.Table]) -> None:
    if out:
        say(f"Wrote {export(tables, out):,} rows to {out}.")
