"""`pcbias status`: what a store holds, and what it lacks."""

from argparse import Namespace
from collections import Counter, defaultdict

from pcbias._base.terminal import say, say_some, table
from pcbias._cli.watch import watch
from pcbias._conditions.naming import describe
from pcbias._store.conditions import condition_of
from pcbias._store.schemas import Row
from pcbias._store.store import Store

_STATES = ("done", "missing", "diverged", "failed")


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
    table(
        ["Sweep", "Conditions", *map(str.capitalize, _STATES)],
        (
            [sweep, *(count[key] for key in ("conditions", *_STATES))]
            for sweep, count in counts.items()
        ),
    )

    troubled = incomplete.keys() | {
        id
        for id, rows in inventory.members.items()
        if any(row["state"] != "done" for row in rows.values())
    }
    names = {id: _name(row) for id, row in store.conditions(sorted(troubled)).items()}
    say_some([f"Missing: {n} members of {names.get(id, id)}" for id, n in incomplete.items()])
    say_some(inventory.troubles_in_words(names))
    for fault in inventory.faults:
        say(fault.in_words(store.location))
    return 0


def _name(row: Row) -> str:
    """A condition by its dataset and the settings that aren't at their defaults."""
    condition = condition_of(row)
    return f"{row['dataset']} {describe(condition, list(condition.changed()))}"
