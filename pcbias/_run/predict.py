"""Makes a plan's forecasts and stores them. It trains nothing, and reads no trained member."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pcbias._base import cpus
from pcbias._base.errors import InputError
from pcbias._conditions.condition import Condition
from pcbias._data.prepare import Prepared
from pcbias._measurements.forecast import closed_form_tables
from pcbias._run.describe import Describer, Group, Preparers
from pcbias._run.ensemble import PlannedEnsemble
from pcbias._run.plan import Plan
from pcbias._run.progress import Display
from pcbias._store.schemas import Row, from_rows
from pcbias._store.store import Store
from pcbias._theory import scope
from pcbias._theory.closed_form import ClosedForm, closed_form
from pcbias._theory.forecast import Forecast, Forecaster, Tangent
from pcbias._training.samplers.by_score import awaits_scores

_TABLES = "loc_forecasts", "kappa_forecasts"


def forecast_sweep(plan: Plan, location: str, display: Display) -> Store:
    """Add the forecasts that the store lacks. A condition that the PCs rule out gets none."""
    plan.announce(display.say, display.warn)
    if any(awaits_scores(each.condition) for each in plan.ensembles):
        raise InputError("The theory doesn't cover pruning or curricula. Add --set sampler=none.")
    store = Store(location, create=True)
    wanted = {each.id for each in plan.ensembles if not all(store.has(t, each.id) for t in _TABLES)}
    stored = len(plan.ensembles) - len(wanted)
    display.say(f"{plan.name}: {stored:,} forecasts stored, {len(wanted):,} to make.")
    if not wanted:
        return store
    for dataset in plan.datasets.values():
        dataset.complete(display.say)
    meter = display.meter(len(wanted), len(wanted), "condition")
    with cpus.limited_threads(), meter.shown():
        meter.stage("Forecasting")
        preparers = Preparers(plan.datasets, store)
        describer = Describer(preparers)
        plan = describer.register_data(plan, display.warn)
        for source, preparer, ensembles in preparers.groups(plan.ensembles):
            forecaster = Forecaster(preparer, _tangent_kernel) if preparer else None
            own = [each for each in ensembles if each.id in wanted]
            _register(describer, Group(source, preparer, own))
            for each in own:
                for table, rows in zip(_TABLES, _rows(each, forecaster), strict=True):
                    store.add(table, each.id, functools.partial(from_rows, table, rows))
                meter.advance(each.id, 1)
                meter.stored(1)
    return store


def _rows(ensemble: PlannedEnsemble, forecaster: Forecaster | None) -> tuple[list[Row], list[Row]]:
    """Of each of `_TABLES`. The curve is by the condition's own method, which comes first."""
    c, keys = ensemble.condition, {"condition": ensemble.id}
    if (why := scope.why_no_forecast(c, ensemble.data)) or forecaster is None:
        forecasts = [Forecast(outside=why)]
    else:
        forecasts = list(forecaster.forecast(c))
    curve = [keys | each._asdict() for each in forecasts[0].curve]
    return [keys | vars(each) for each in forecasts], curve


def _tangent_kernel(
    c: Condition, data: Prepared, networks: int, rng: np.random.Generator
) -> Tangent:
    from pcbias._training.tangent import tangent_kernel  # Only kernel forecasts need torch.

    return tangent_kernel(c, data, networks, rng)


@dataclass(frozen=True)
class Prediction:
    """A condition's forecast in closed form."""

    ensemble: PlannedEnsemble
    found: ClosedForm
    labels: tuple[np.ndarray, np.ndarray]  # Of the training and the test split.


def require_closed_form(plan: Plan) -> None:
    if not all(scope.follows_eq4(ensemble.condition) for ensemble in plan.ensembles):
        raise InputError(
            "With no sweep, `predict` covers only model=linear under plain SGD and a built-in "
            "loss. Leave out bias, momentum, weight_decay, optimizer, schedule, warmup, holdout, "
            "balance, steps, vary, flip and crop, or name a sweep to forecast."
        )


def predict_in_closed_form(
    plan: Plan, store: Store, warn: Callable[[str], object]
) -> Iterator[Prediction]:
    preparers = Preparers(plan.datasets, store)
    describer = Describer(preparers)
    plan = describer.register_data(plan, warn)
    for source, preparer, ensembles in preparers.groups(plan.ensembles):
        assert preparer is not None
        for ensemble in sorted(ensembles, key=plan.ensembles.index):
            found = closed_form(ensemble.condition, preparer)
            for table, content in closed_form_tables(ensemble.id, found).items():
                store.add(table, ensemble.id, content)
            _register(describer, Group(source, preparer, [ensemble]))
            yield Prediction(ensemble, found, preparer.labels(ensemble.condition))


def _register(describer: Describer, group: Group) -> None:
    """Its conditions, without the measurements that a run would take."""
    bare = [dataclasses.replace(each, measurements=()) for each in group.ensembles]
    describer.register_conditions(group._replace(ensembles=bare), lambda _: None)
