"""Expands sweeps against their data."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pcbias._base.errors import InputError
from pcbias._base.words import count
from pcbias._data import loading
from pcbias._data.dataset import Dataset, Outline
from pcbias._data.prepare import Prepared, Preparer, preparation_order
from pcbias._families import family_of
from pcbias._measure import built_in
from pcbias._measure._measurement import Measurement
from pcbias._measure._user import UserMeasurement
from pcbias._run import checks
from pcbias._run.units import Block, PlannedEnsemble
from pcbias._spec.data import Data
from pcbias._spec.grid import Changes, Grid, Request, expand
from pcbias._spec.naming import describe, varying
from pcbias._spec.settings import NO_DATA_ID
from pcbias._spec.user_code.code import Captures, short_name
from pcbias._store.ledger import Inventory
from pcbias._store.store import Store
from pcbias.analysis._claims.experiment import Experiment


@dataclass(frozen=True, eq=False)
class Declaration:
    """One preset of one sweep."""

    name: str
    grids: Sequence[Grid]
    measure: Sequence[str | UserMeasurement]
    experiment: Experiment


class Plan:
    """The ensembles of one run, checked against their data. Making one writes and starts nothing.

    With `fetch` off, a dataset that would have to be downloaded is planned from its known sizes,
    and the plan can't be run.
    """

    def __init__(
        self, name: str, sweeps: Sequence[Declaration], changes: Changes, fetch: bool = True
    ) -> None:
        self.name, self._fetch = name, fetch
        self.datasets: dict[str, Dataset] = {}  # By fingerprint.
        self._found: dict[Data | None, tuple[str, Outline | None]] = {None: (NO_DATA_ID, None)}
        capture, changes = Captures(), dataclasses.replace(changes, keep_synthetic=len(sweeps) > 1)
        requests = {sweep: expand(sweep.grids, changes, capture) for sweep in sweeps}
        sources = dict.fromkeys(request.data for own in requests.values() for request in own)
        missing = {data: why for data in sources if data and (why := loading.missing(data))}
        if fetch and len(missing) == len(sources):
            raise InputError(next(iter(missing.values())))

        self.warnings = [
            f"{why} Until then its conditions are left out." for why in missing.values()
        ]
        # By sweep and by id. Sweeps that share a condition may ask different things of it.
        self.asked: dict[Declaration, dict[str, PlannedEnsemble]] = {}
        for sweep, own in requests.items():
            measurements = _resolved(sweep, capture)
            kept = (request for request in own if not (fetch and request.data in missing))
            self.asked[sweep] = _joined([self._planned(request, measurements) for request in kept])
            self.warnings += _cautions(sweep, measurements, list(self.asked[sweep].values()))
        everything = [ensemble for own in self.asked.values() for ensemble in own.values()]
        self.ensembles = list(_joined(everything).values())
        self._axes = varying([ensemble.condition for ensemble in self.ensembles])
        self.warnings += [note for data in self.datasets.values() for note in data.notes]
        self.warnings += dict.fromkeys(checks.warnings(self.ensembles, changes.settings))

    def announce(self, say: Callable[[str], object], warn: Callable[[str], object]) -> None:
        for line in (line for dataset in self.datasets.values() for line in dataset.summary):
            say(line)
        for warning in self.warnings:
            warn(warning)

    def describe(self, ensemble: PlannedEnsemble) -> str:
        changed = ensemble.condition.changed() if len(self.asked) > 1 else self._axes
        name = describe(ensemble.condition, [key for key in self._axes if key in changed])
        return f"{ensemble.dataset} {name}" if len(self.datasets) > 1 else name

    def overview(self, inventory: Inventory) -> str:
        asked, left = sum(ensemble.members for ensemble in self.ensembles), self.lacking(inventory)
        names = ", ".join(dict.fromkeys(ensemble.dataset for ensemble in self.ensembles))
        conditions = count(len(self.ensembles), "condition")
        members = f"{asked - left:,} stored, {left:,} to train"
        return f"{self.name}: {conditions} on {names}. Members: {members}."

    def lacking(self, inventory: Inventory) -> int:
        return sum(len(ensemble.lacking(inventory)) for ensemble in self.ensembles)

    def blocks(self, inventory: Inventory, on_gpu: bool = False) -> list[Block]:
        """What is left, longest first."""
        blocks = (block for each in self.ensembles for block in each.blocks(inventory, on_gpu))
        return sorted(blocks, key=lambda block: -block.seconds)

    def by_dataset(self, store: Store) -> Iterator[tuple[Preparer | None, list[PlannedEnsemble]]]:
        """Each dataset's ensembles in `preparation_order`, and a preparer on the stored spectra."""
        ordered = sorted(self.ensembles, key=lambda each: preparation_order(each.condition))
        for id in dict.fromkeys(ensemble.data_id for ensemble in self.ensembles):
            dataset = self.datasets.get(id)
            preparer = Preparer(dataset, functools.partial(store.spectrum, id)) if dataset else None
            yield preparer, [ensemble for ensemble in ordered if ensemble.data_id == id]

    def prepare(self, store: Store, inventory: Inventory) -> Iterator[tuple[str, Prepared | None]]:
        """The data of each condition with work left. Equal arrays come as one object, in a row."""
        for preparer, ensembles in self.by_dataset(store):
            for ensemble in (each for each in ensembles if each.lacking(inventory)):
                yield ensemble.id, prepared(ensemble, preparer) if preparer else None

    def _planned(self, request: Request, measurements: list[Measurement]) -> PlannedEnsemble:
        if request.data and request.data not in self._found:
            self._found[request.data] = self._find(request.data)
        data_id, outline = self._found[request.data]
        condition = checks.validate(request.condition, outline)
        suited = tuple(each for each in measurements if each.suits(condition))
        id = condition.identity(data_id)
        return PlannedEnsemble(id, data_id, outline, condition, request.members, suited)

    def _find(self, data: Data) -> tuple[str, Outline]:
        if not (self._fetch or loading.at_hand(data)):
            return repr(data), loading.outline(data)
        dataset = loading.load(data)
        return dataset.id, self.datasets.setdefault(dataset.id, dataset).outline


def _resolved(sweep: Declaration, capture: Captures) -> list[Measurement]:
    by_name: dict[str, Measurement] = {}
    for given in sweep.measure:
        found = built_in(given) if isinstance(given, str) else given.resolve(capture)
        if by_name.setdefault(name := short_name(found.name), found).name != found.name:
            raise InputError(
                f"Sweep {sweep.name} has two measurements named {name}. Rename one, or give a "
                f"parameter all its values at once, as in {name}(k=[1, 2])."
            )
    return list(by_name.values())


def _joined(ensembles: list[PlannedEnsemble]) -> dict[str, PlannedEnsemble]:
    by_id: dict[str, PlannedEnsemble] = {}
    for ensemble in ensembles:
        by_id[ensemble.id] = by_id.get(ensemble.id, ensemble).joined(ensemble)
    return by_id


def _cautions(
    sweep: Declaration, measurements: list[Measurement], ensembles: list[PlannedEnsemble]
) -> Iterator[str]:
    if not ensembles:
        return
    if caution := sweep.experiment.caution(min(ensemble.members for ensemble in ensembles)):
        yield caution
    for each in measurements:
        if not any(each in ensemble.measurements for ensemble in ensembles):
            yield (
                f"The measurement {short_name(each.name)} suits none of the conditions of "
                f"{sweep.name}, so it isn't recorded."
            )


def prepared(ensemble: PlannedEnsemble, preparer: Preparer) -> Prepared:
    condition = ensemble.condition
    extras = family_of(condition).extras(condition, preparer)
    for measurement in ensemble.measurements:
        extras |= measurement.extras(condition, preparer)
    return preparer.prepare(condition, extras)
