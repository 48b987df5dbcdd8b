"""A study: the conditions of one sweep on one dataset, and how they pair up along each axis."""

import dataclasses
import functools
from collections import Counter, defaultdict
from collections.abc import Container
from dataclasses import dataclass

from pcbias._base.words import count
from pcbias._conditions.condition import DEFAULT_EXPERIMENT, NO_DATA_ID, OUTDATED, Condition
from pcbias._conditions.naming import choices, describe, shared, varying
from pcbias._conditions.recorded import CONFIG, RECORDED, UNSET
from pcbias._conditions.rules import Value, format_value
from pcbias._data.dataset import is_image
from pcbias._store.conditions import condition_of
from pcbias._store.schemas import Row
from pcbias._store.store import Store
from pcbias.analysis._tables.pairing import Pair, pairs_along

USERS_EXPERIMENT = "user:"  # Starts its label, so that it may share a name with a built-in one.
MOST_IN_FOCUS = 7  # Conditions that a figure sets side by side.


@dataclass(frozen=True)
class Study:
    sweep: str
    dataset: str
    data_id: str
    analysis: str
    data: Row  # Its row of `datasets`. Empty if its conditions use no data.
    conditions: dict[str, Condition]  # By id, in the order of the grid.
    rows: dict[str, Row]  # By id: the row of `conditions`, merged with the row of `sweeps`.
    has_a_twin: bool = False  # Whether other data in the store have the same name and size.

    @property
    def title(self) -> str:
        return f"{self.sweep} on {self.label}"

    @property
    def label(self) -> str:
        """The dataset with its size, which tells apart its subsamples and its image sizes."""
        sizes = f" ({self.data['train']:,} of {self.input_size})" if self.data else ""
        return self.dataset + sizes + f" {self.data_id[:8]}" * self.has_a_twin

    @property
    def input_size(self) -> str:
        """Such as `32×32×3`, or `20 features`."""
        channels, height, width = shape = tuple(self.data["shape"])
        if not is_image(shape):
            return count(channels, "feature")
        return f"{height}×{width}" + f"×{channels}" * (channels > 1)

    @property
    def shows_loc(self) -> bool:
        """Whether the report has LOC's findings for it, alone or beside a user's experiment."""
        users = self.analysis.startswith(USERS_EXPERIMENT)
        answers = any(c.has_answers for c in self.conditions.values())
        return self.analysis == DEFAULT_EXPERIMENT or (users and answers)

    @property
    def slug(self) -> str:
        """A name for files. The only text of the user's in it is the sweep's name."""
        return f"{self.sweep}-{self.data_id[:8]}"

    @property
    def keys(self) -> dict[str, str]:
        """The columns that name it in a table."""
        return {"sweep": self.sweep, "dataset": self.dataset, "data_id": self.data_id}

    def only(self, ids: Container[str]) -> "Study":
        """The same study, on those of its conditions that are among these."""
        conditions = {id: condition for id, condition in self.conditions.items() if id in ids}
        rows = {id: self.rows[id] for id in conditions}
        return dataclasses.replace(self, conditions=conditions, rows=rows)

    @functools.cached_property
    def axes(self) -> list[str]:
        return varying(list(self.conditions.values()))

    @property
    def shared(self) -> str:
        """The settings that don't vary."""
        return shared(list(self.conditions.values()))

    def name(self, id: str, without: str = "") -> str:
        return describe(self.conditions[id], [axis for axis in self.axes if axis != without])

    @property
    def headings(self) -> list[str]:
        """The settings that a table of the conditions has a column for."""
        return self.axes or ["model"]

    def row_of(self, id: str) -> list[str]:
        settings = self.conditions[id].settings()
        return [format_value(settings.get(axis, "")) for axis in self.headings]

    def values(self, axis: str) -> list[Value]:
        """An axis's values: choices in their listed order, and numbers ascending."""
        found = {s[axis] for c in self.conditions.values() if axis in (s := c.settings())}
        listed = [choice for choice in (UNSET, *choices(axis)) if choice in found]
        return [*listed, *sorted(found - {*listed}, key=lambda v: (isinstance(v, str), v))]

    @functools.cached_property
    def pairs(self) -> list[Pair]:
        return self.pairs_from(self.conditions)

    def pairs_from(self, sound: Container[str]) -> list[Pair]:
        """With these conditions as the baselines, where there is a choice."""
        current = {id: c for id, c in self.conditions.items() if id not in self.outdated}
        along = (pairs_along(axis, self.values(axis), current, sound) for axis in self.axes)
        return [pair for pairs in along for pair in pairs]

    @functools.cached_property
    def outdated(self) -> set[str]:
        return {id for id, c in self.conditions.items() if (OUTDATED, True) in c.further}

    def focus(self, among: list[str], most: int = MOST_IN_FOCUS) -> list[str]:
        """A few conditions to draw side by side: a central one, and those one step from it."""
        if len(among) <= most:
            return among
        usable = set(among)
        pairs = [p for p in self.pairs if p.baseline in usable and p.condition in usable]
        if not pairs:
            return among[:most]
        axes = Counter(
            baseline for baseline, _ in dict.fromkeys((p.baseline, p.axis) for p in pairs)
        )
        centre = max(among, key=lambda id: axes[id])
        steps = [pair for pair in pairs if pair.baseline == centre]
        steps.sort(key=lambda pair: not choices(pair.axis))
        return [centre, *(pair.condition for pair in steps)][:most]


def find_studies(
    store: Store, described: dict[str, Row] | None = None, only: Container[str] | None = None
) -> list[Study]:
    """`described` is `store.conditions()`, if it has been read. `only` may leave a study empty."""
    described = store.conditions() if described is None else described
    datasets: dict[str, Row] = store.datasets() | {NO_DATA_ID: {}}
    groups: dict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
    firsts: dict[tuple[str, str], Row] = {}
    for asked in store.sweeps():
        if (row := described.get(id := asked["condition"])) and row["data_id"] in datasets:
            if (key := (asked["sweep"], row["data_id"])) not in firsts:
                firsts[key] = row | asked
            if only is None or id in only:
                groups[key][id] = row | asked
    studies = []
    for (sweep, data_id), first in firsts.items():
        rows = groups[sweep, data_id]
        conditions = {id: condition_of(described[id]) for id in rows}
        conditions = _marked(conditions | _by_config(conditions), datasets[data_id])
        analysis = first["analysis"]
        # If the sweep names no experiment, its model's own is used, as for Deep LDA.
        own = {condition.part("model").experiment for condition in conditions.values()}
        if analysis == DEFAULT_EXPERIMENT and len(own) == 1:
            analysis = own.pop()
        dataset = first["dataset"]
        studies.append(
            Study(sweep, dataset, data_id, analysis, datasets[data_id], conditions, rows)
        )
    alike = Counter(label for label, _ in {(study.label, study.data_id) for study in studies})
    return [dataclasses.replace(study, has_a_twin=alike[study.label] > 1) for study in studies]


def _by_config(conditions: dict[str, Condition]) -> dict[str, Condition]:
    """The recorded ones, described so that those whose configs differ in one key make a pair.

    Each gets every key. A model loses the hash of its layers if the config decides them.
    """
    recorded = {id: c for id, c in conditions.items() if c.model.startswith(RECORDED)}
    keys = {key: UNSET for c in recorded.values() for key, _ in c.further if key.startswith(CONFIG)}
    configs, models = ({getattr(c, key) for c in recorded.values()} for key in ("further", "model"))
    decided = len({(c.further, c.model) for c in recorded.values()}) == len(configs)
    return {
        id: dataclasses.replace(
            c,
            model=c.model.rpartition("@")[0] if decided and len(models) > 1 else c.model,
            further=tuple(sorted((keys | dict(c.further)).items())),
        )
        for id, c in recorded.items()
    }


def _marked(conditions: dict[str, Condition], data: Row) -> dict[str, Condition]:
    """Add the setting `outdated`, if a sweep has results from both older and newer numerics."""
    if not (revised := {c for c in conditions.values() if c.numerics > 1}):
        return conditions
    old = {
        id
        for id, c in conditions.items()
        if c.numerics == 1 and (c in revised or c.fills_a_batch(data["train"]))
    }
    return {
        id: dataclasses.replace(c, further=tuple(sorted([*c.further, (OUTDATED, id in old)])))
        if old
        else c
        for id, c in conditions.items()
    }
