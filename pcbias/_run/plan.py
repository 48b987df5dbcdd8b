"""Expands sweeps against their data."""

import dataclasses
import functools
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass

from pcbias._base.errors import InputError
from pcbias._base.words import count
from pcbias._conditions.data import Data
from pcbias._conditions.grid import Changes, Grid, Request, expand
from pcbias._conditions.naming import describe, varying
from pcbias._conditions.settings import NO_DATA_ID
from pcbias._conditions.user_code.code import Captures, short_name
from pcbias._data import loading
from pcbias._data.comparison import refuse_stray_values
from pcbias._data.dataset import Dataset, Outline
from pcbias._data.precision import without_constants
from pcbias._data.prepare import Prepared, Preparer, preparation_order
from pcbias._data.spectrum import Spectrum, stored_name
from pcbias._measurements import built_in
from pcbias._measurements._measurement import Measurement
from pcbias._measurements._user import UserMeasurement
from pcbias._models import family_of
from pcbias._run import checks
from pcbias._run.choices import Choices
from pcbias._run.first_calls import note_reads
from pcbias._run.units import Block, PlannedEnsemble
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
        self._choices: dict[str, Choices] = {}  # By fingerprint.
        self._preparer = functools.lru_cache(maxsize=1)(functools.partial(_preparer, self.datasets))
        capture, changes = Captures(), dataclasses.replace(changes, keep_synthetic=len(sweeps) > 1)
        self.ensembles: list[PlannedEnsemble]
        self.warnings: list[str]
        self._expand(sweeps, changes, capture)
        if note_reads(self.ensembles, self.datasets, prepared, capture):
            self._expand(sweeps, changes, capture)  # What a user's code reads is now in its label.
        self._axes = varying([ensemble.condition for ensemble in self.ensembles])
        self.warnings += [note for data in self.datasets.values() for note in data.notes]
        self.warnings += checks.idle_settings(self.ensembles, self._given, changes.settings)
        self.warnings += dict.fromkeys(checks.of_data(self.ensembles, self.datasets))

    def _expand(self, sweeps: Sequence[Declaration], changes: Changes, capture: Captures) -> None:
        requests = {sweep: expand(sweep.grids, changes, capture) for sweep in sweeps}
        sources = dict.fromkeys(request.data for own in requests.values() for request in own)
        self._given: set[str] = {key for own in requests.values() for r in own for key in r.given}
        self.sources = [data for data in sources if data]
        missing = {data: why for data in self.sources if (why := loading.missing(data))}
        if self._fetch and len(missing) == len(sources):
            raise InputError(next(iter(missing.values())))

        self.warnings = [
            f"{why} Until then its conditions are left out." for why in missing.values()
        ]
        # By sweep and by id. Sweeps that share a condition may ask different things of it.
        self.asked: dict[Declaration, dict[str, PlannedEnsemble]] = {}
        for sweep, own in requests.items():
            measurements = _resolved(sweep, capture)
            kept = [request for request in own if not (self._fetch and request.data in missing)]
            along_pcs = {request.data for request in kept if request.condition.along_pcs}
            self.asked[sweep] = _joined(
                [self._planned(each, measurements, each.data in along_pcs) for each in kept]
            )
            planned = list(self.asked[sweep].values())
            self.warnings += checks.of_sweep(sweep.name, sweep.experiment, measurements, planned)
        everything = [ensemble for own in self.asked.values() for ensemble in own.values()]
        self.ensembles = list(_joined(everything).values())

    def announce(self, say: Callable[[str], object], warn: Callable[[str], object]) -> None:
        for line in (line for dataset in self.datasets.values() for line in dataset.summary):
            say(line)
        for line in (line for choices in self._choices.values() for line in choices.made):
            say(line)
        for warning in self.warnings:
            warn(warning)

    def leave_out(self, ids: Container[str]) -> None:
        self.ensembles = [each for each in self.ensembles if each.id not in ids]
        for sweep, own in self.asked.items():
            self.asked[sweep] = {id: each for id, each in own.items() if id not in ids}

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
        """The ensembles of each dataset and rule of standardisation, in `preparation_order`.

        Their preparer works on the stored spectra. The last is kept, with what it has prepared.
        """
        ordered = sorted(self.ensembles, key=lambda each: preparation_order(each.condition))
        for id, rule in dict.fromkeys(map(_source, self.ensembles)):
            preparer = self._preparer(store, id, rule) if id in self.datasets else None
            yield preparer, [ensemble for ensemble in ordered if _source(ensemble) == (id, rule)]

    def to_prepare(self, inventory: Inventory) -> list[PlannedEnsemble]:
        """Those with work left, in the order of `prepare`."""
        left = [each for each in self.ensembles if each.lacking(inventory)]
        sources = list(dict.fromkeys(map(_source, self.ensembles)))
        return sorted(
            left, key=lambda each: (sources.index(_source(each)), preparation_order(each.condition))
        )

    def prepare(self, store: Store, inventory: Inventory) -> Iterator[tuple[str, Prepared | None]]:
        """The data of each condition with work left. Equal arrays come as one object, in a row."""
        for preparer, ensembles in self.by_dataset(store):
            for ensemble in (each for each in ensembles if each.lacking(inventory)):
                yield ensemble.id, prepared(ensemble, preparer) if preparer else None

    def _planned(
        self, request: Request, measurements: list[Measurement], about_spectrum: bool
    ) -> PlannedEnsemble:
        if request.data and request.data not in self._found:
            self._found[request.data] = self._find(request.data)
        data_id, outline = self._found[request.data]
        condition = request.condition
        if outline:
            if data_id not in self._choices:
                self._choices[data_id] = Choices(outline, self.datasets.get(data_id))
            condition = self._choices[data_id].condition(request, about_spectrum)
        checks.validate(condition, outline, request.members)
        wanted = dict.fromkeys([*measurements, built_in("held_out")])
        suited = tuple(each for each in wanted if each.suits(condition))
        id = condition.identity(data_id)
        return PlannedEnsemble(id, data_id, outline, condition, request.members, suited)

    def _find(self, data: Data) -> tuple[str, Outline]:
        if not (self._fetch or loading.encoder_at_hand(data)):
            raise InputError(
                f"The encoder {data.encoder} isn't on this machine, and a dry run downloads "
                "nothing. Run the sweep itself."
            )
        if not (self._fetch or loading.at_hand(data)):
            return repr(data), loading.outline(data)
        refuse_stray_values(dataset := without_constants(loading.load(data)))
        return dataset.id, self.datasets.setdefault(dataset.id, dataset).outline


def _source(ensemble: PlannedEnsemble) -> tuple[str, str]:
    return ensemble.data_id, ensemble.condition.standardise


def _preparer(datasets: dict[str, Dataset], store: Store, data_id: str, rule: str) -> Preparer:
    def stored(basis: str) -> Spectrum:
        return store.spectrum(data_id, stored_name(basis, rule))

    return Preparer(datasets[data_id], stored, rule)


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


def prepared(ensemble: PlannedEnsemble, preparer: Preparer) -> Prepared:
    condition = ensemble.condition
    extras = family_of(condition).extras(condition, preparer)
    for measurement in ensemble.measurements:
        extras |= measurement.extras(condition, preparer)
    return preparer.prepare(condition, extras)
