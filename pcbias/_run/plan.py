"""The first stage: expand a sweep's grids, and check them against their data.

Planning loads the datasets. It writes nothing and starts nothing.
"""

import dataclasses
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pcbias._base.errors import InputError
from pcbias._base.words import count
from pcbias._conditions.condition import NO_DATA_ID
from pcbias._conditions.data import Data
from pcbias._conditions.grid import Changes, Grid, Request, expand, idle_settings
from pcbias._conditions.naming import describe, varying
from pcbias._conditions.user_code.code import Captures, short_name
from pcbias._data import loading
from pcbias._data.choices import Choices
from pcbias._data.comparison import copies_in_words, refuse_stray_values
from pcbias._data.dataset import Dataset, Outline
from pcbias._data.precision import without_constants
from pcbias._measurements._declaration import (
    Measurement,
    PlannedMeasurement,
    find_measurement,
    resolve_measurements,
)
from pcbias._run.block import Block, blocks_of
from pcbias._run.ensemble import PlannedEnsemble
from pcbias._run.tryout import note_reads, try_out
from pcbias._store.inventory import Inventory

MAX_STEPS = 10**9  # Of one member.


@dataclass(frozen=True, eq=False)
class Declaration:
    """One preset of one sweep."""

    name: str
    grids: Sequence[Grid]
    measure: Sequence[str | Measurement]
    analysis: str  # A label to store with the sweep. The run doesn't read it.
    warn_of_unsuited: bool  # Whether to warn of a measurement that suits only some conditions.
    neighbours: bool = False  # Whether it wants each example's neighbours, whatever they cost.


@dataclass(frozen=True, eq=False)
class Plan:
    """The ensembles that one run is to have in its store."""

    name: str
    # By sweep and by condition's id. Sweeps that share a condition may ask different things of it.
    asked: Mapping[Declaration, Mapping[str, PlannedEnsemble]]
    ensembles: Sequence[PlannedEnsemble]  # One for each condition, with all that is asked of it.
    axes: Sequence[str]  # The settings that vary.
    sources: Mapping[Data, str]  # With their `data_id`, if they could be found.
    users_code: Sequence[object]  # The functions of its parts.
    datasets: Mapping[str, Dataset]  # By `data_id`.
    remarks: Sequence[str]  # How the data were read, and the defaults that were chosen for them.
    warnings: Sequence[str]

    def announce(self, say: Callable[[str], object], warn: Callable[[str], object]) -> None:
        for line in self.remarks:
            say(line)
        for warning in self.warnings:
            warn(warning)

    def describe(self, ensemble: PlannedEnsemble) -> str:
        changed = ensemble.condition.changed() if len(self.asked) > 1 else self.axes
        name = describe(ensemble.condition, [key for key in self.axes if key in changed])
        return f"{ensemble.dataset} {name}" if len(self.datasets) > 1 else name

    def overview(self, inventory: Inventory) -> str:
        asked, left = sum(ensemble.members for ensemble in self.ensembles), self.lacking(inventory)
        names = ", ".join(dict.fromkeys(ensemble.dataset for ensemble in self.ensembles))
        conditions = count(len(self.ensembles), "condition")
        members = f"{asked - left:,} stored, {left:,} to train"
        return f"{self.name}: {conditions} on {names}. Members: {members}."

    def lacking(self, inventory: Inventory) -> int:
        """The number of members that are still to be trained."""
        return sum(len(ensemble.lacking(inventory)) for ensemble in self.ensembles)

    def blocks(self, inventory: Inventory, on_gpu: bool = False) -> list[Block]:
        """Those members in blocks, longest first."""
        blocks = (block for each in self.ensembles for block in blocks_of(each, inventory, on_gpu))
        return sorted(blocks, key=lambda block: -block.seconds)

    def without(self, ids: Container[str]) -> "Plan":
        asked = {
            sweep: {id: each for id, each in own.items() if id not in ids}
            for sweep, own in self.asked.items()
        }
        ensembles = [each for each in self.ensembles if each.id not in ids]
        return dataclasses.replace(self, asked=asked, ensembles=ensembles)


def make_plan(
    name: str, sweeps: Sequence[Declaration], changes: Changes, fetch: bool = True
) -> Plan:
    """With `fetch` off, a dataset that would have to be downloaded is planned from its known sizes,
    and the plan can't be run.
    """
    planner = _Planner(dataclasses.replace(changes, keep_synthetic=len(sweeps) > 1), fetch)
    plan = planner.plan(name, sweeps)
    if note_reads(plan.ensembles, plan.datasets, planner.capture):
        plan = planner.plan(name, sweeps)  # The files that a user's code reads are part of its id.
    warnings = dict.fromkeys([*plan.warnings, *try_out(plan.ensembles, plan.datasets)])
    return dataclasses.replace(plan, warnings=list(warnings))


class _Planner:
    """Loads each dataset once, however often it plans."""

    def __init__(self, changes: Changes, fetch: bool) -> None:
        self.capture, self._changes, self._fetch = Captures(), changes, fetch
        self._held_out = find_measurement("held_out").resolve(self.capture)
        self._found: dict[Data | None, tuple[str, Outline | None]] = {None: (NO_DATA_ID, None)}
        self._datasets: dict[str, Dataset] = {}  # By `data_id`, as are the choices.
        self._choices: dict[str, Choices] = {}

    def plan(self, name: str, sweeps: Sequence[Declaration]) -> Plan:
        requests = {sweep: expand(sweep.grids, self._changes, self.capture) for sweep in sweeps}
        everything = [request for own in requests.values() for request in own]
        sources = dict.fromkeys(request.data for request in everything)
        missing = {data: why for data in sources if data and (why := loading.missing(data))}
        if self._fetch and len(missing) == len(sources):
            raise InputError(next(iter(missing.values())))
        warnings = [f"{why} Until then its conditions are left out." for why in missing.values()]

        asked = {}
        for sweep, own in requests.items():
            measurements = resolve_measurements(sweep.name, sweep.measure, self.capture)
            kept = [request for request in own if not (self._fetch and request.data in missing)]
            along_pcs = {request.data for request in kept if request.condition.along_pcs}
            planned = [self._ensemble(each, measurements, each.data in along_pcs) for each in kept]
            warnings += [warning for each in planned for warning in _checked(each)]
            asked[sweep] = _joined(planned)
            warnings += _unsuited(sweep, measurements, list(asked[sweep].values()))
        ensembles = list(_joined(each for own in asked.values() for each in own.values()).values())

        conditions, datasets = [each.condition for each in ensembles], self._datasets.values()
        given = {key for request in everything for key in request.given}
        warnings += idle_settings(conditions, given, self._changes.settings)
        warnings += [warning for dataset in datasets for warning in _about_data(dataset)]
        remarks = [line for dataset in datasets for line in dataset.summary]
        remarks += [line for choices in self._choices.values() for line in choices.made]
        return Plan(
            name=name,
            asked=asked,
            ensembles=ensembles,
            axes=varying(conditions),
            sources={d: self._found[d][0] if d in self._found else "" for d in sources if d},
            users_code=self.capture.functions(),
            datasets=dict(self._datasets),
            remarks=remarks,
            warnings=warnings,
        )

    def _ensemble(
        self, request: Request, measurements: list[PlannedMeasurement], about_spectrum: bool
    ) -> PlannedEnsemble:
        if request.data and request.data not in self._found:
            self._found[request.data] = self._load(request.data)
        data_id, outline = self._found[request.data]
        condition = request.condition
        if outline:
            if data_id not in self._choices:
                self._choices[data_id] = Choices(outline, self._datasets.get(data_id))
            condition = self._choices[data_id].condition(request, about_spectrum)
        wanted = dict.fromkeys([*measurements, self._held_out])
        suited = tuple(each for each in wanted if each.suits(condition))
        id = condition.identity(data_id)
        return PlannedEnsemble(id, data_id, outline, condition, request.members, suited)

    def _load(self, data: Data) -> tuple[str, Outline]:
        if not (self._fetch or loading.encoder_at_hand(data)):
            raise InputError(
                f"The encoder {data.encoder} isn't on this machine, and a dry run downloads "
                "nothing. Run the sweep itself."
            )
        if not (self._fetch or loading.at_hand(data)):
            return repr(data), loading.outline(data)
        refuse_stray_values(dataset := without_constants(loading.load(data)))
        return dataset.id, self._datasets.setdefault(dataset.id, dataset).outline


def _joined(ensembles: Iterable[PlannedEnsemble]) -> dict[str, PlannedEnsemble]:
    by_id: dict[str, PlannedEnsemble] = {}
    for ensemble in ensembles:
        by_id[ensemble.id] = by_id.get(ensemble.id, ensemble).joined(ensemble)
    return by_id


def _checked(ensemble: PlannedEnsemble) -> list[str]:
    """Raises if the condition doesn't suit its data. Returns any warnings."""
    warnings = ensemble.condition.check(ensemble.data, ensemble.members)
    if (steps := ensemble.cost.steps) > MAX_STEPS:
        raise InputError(
            f"A member would take {steps:,} steps, and the limit is {MAX_STEPS:,}. "
            f"Lower {'epochs' if ensemble.condition.classifier else 'steps'}."
        )
    return warnings


def _about_data(dataset: Dataset) -> Iterator[str]:
    yield from dataset.notes
    if dataset.test_copies is not None:
        yield f"{dataset.name}: {copies_in_words(dataset.shared_examples, len(dataset.y_test))}"


def _unsuited(
    sweep: Declaration,
    measurements: Sequence[PlannedMeasurement],
    ensembles: Sequence[PlannedEnsemble],
) -> Iterator[str]:
    """Warns of the measurements that can't be taken in every condition of the sweep."""
    for each in measurements if ensembles else ():
        left_out = [e.condition for e in ensembles if each not in e.measurements]
        subject = f"The measurement {short_name(each.name)}"
        if len(left_out) == len(ensembles):
            yield f"{subject} suits none of the conditions of {sweep.name}, so it isn't recorded."
        elif left_out and sweep.warn_of_unsuited:
            example = describe(left_out[0], varying([e.condition for e in ensembles]))
            yield (
                f"{subject} doesn't suit {len(left_out):,} of the {len(ensembles):,} conditions of "
                f"{sweep.name}, such as {example}, so it isn't recorded there."
            )
