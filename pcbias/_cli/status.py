"""`pcbias status`: what a store holds, and what it lacks."""

from argparse import Namespace
from collections import Counter, defaultdict

from pcbias._base.terminal import say
from pcbias._cli import display
from pcbias._cli.watch import watch
from pcbias._conditions.naming import describe
from pcbias._store.conditions import condition_of
from pcbias._store.inventory import Inventory
from pcbias._store.schemas import Row
from pcbias._store.store import Store

_STATES = ("done", "missing", "diverged", "failed")
_MOST_NAMED = 20


def command(options: Namespace) -> int:
    if options.watch:
        watch(options.store)
    store = Store(options.store)
    inventory = store.inventory(thorough=not (options.quick or options.watch))
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    incomplete: dict[str, int] = {}
    for asked in store.sweeps():
        states = inventory.counts(asked)
        counts[asked["sweep"]].update(states, conditions=1)
        if states["missing"]:
            incomplete[asked["condition"]] = states["missing"]
    display.table(
        ["Sweep", "Conditions", *map(str.capitalize, _STATES)],
        (
            [sweep, *(count[key] for key in ("conditions", *_STATES))]
            for sweep, count in counts.items()
        ),
    )

    troubled = [
        id
        for id, rows in inventory.members.items()
        if id in incomplete or any(row["state"] != "done" for row in rows.values())
    ]
    names = {id: _name(row) for id, row in store.conditions(troubled).items()}
    _say_some([f"Missing: {n} members of {names.get(id, id)}" for id, n in incomplete.items()])
    name_troubles(inventory, names)
    for fault in inventory.faults:
        say(fault.in_words(store.location))
    return 0


def _name(row: Row) -> str:
    """A condition by its dataset and the settings that aren't at their defaults."""
    condition = condition_of(row)
    return f"{row['dataset']} {describe(condition, list(condition.changed()))}"


def name_troubles(inventory: Inventory, names: dict[str, str]) -> None:
    """Name the members of these conditions that diverged or failed, with a reason for each."""
    _say_some(inventory.troubles_in_words(names))


def _say_some(lines: list[str]) -> None:
    for line in lines[:_MOST_NAMED]:
        say(line)
    if len(lines) > _MOST_NAMED:
        say(f"... and {len(lines) - _MOST_NAMED:,} more conditions. The report lists them all.")
