"""`pcbias status`: what a store holds, and what it lacks."""

from argparse import Namespace
from collections import Counter, defaultdict

from pcbias._cli import display
from pcbias._cli.display import say
from pcbias._spec.settings import describe
from pcbias._store.ledger import Inventory, Row, has, spans
from pcbias._store.store import Store, condition_of

_STATES = ("done", "missing", "diverged", "failed")
_MOST_NAMED = 20


def command(options: Namespace) -> int:
    store = Store(options.store)
    inventory = store.survey()
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    incomplete: dict[str, int] = {}
    for asked in store.sweeps():
        rows = inventory.members[asked["condition"]]
        members = range(asked["members"]) or rows  # A recorded loop asks for no number.
        states = Counter(_state(rows.get(m), asked["measurements"]) for m in members)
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
    for path in inventory.damaged:
        say(f"Damaged: {store.files.where(path)}. Run its sweep again to recompute it.")
    return 0


def _name(row: Row) -> str:
    """A condition by its dataset and the settings that aren't at their defaults."""
    condition = condition_of(row)
    return f"{row['dataset']} {describe(condition, list(condition.changed()))}"


def name_troubles(inventory: Inventory, names: dict[str, str]) -> None:
    """Name the members of these conditions that diverged or failed, with a reason for each lot."""
    for state in ("diverged", "failed"):
        lines = []
        for id, name in names.items():
            if rows := inventory.in_state(id, state):
                members = spans([row["member"] for row in rows])
                lines.append(f"{state.capitalize()}: {members} of {name} ({rows[0]['reason']})")
        _say_some(lines)


def _state(row: dict[str, str] | None, measurements: list[str]) -> str:
    return (
        row["state"] if row and (row["state"] == "failed" or has(row, measurements)) else "missing"
    )


def _say_some(lines: list[str]) -> None:
    for line in lines[:_MOST_NAMED]:
        say(line)
    if len(lines) > _MOST_NAMED:
        say(f"... and {len(lines) - _MOST_NAMED:,} more conditions. The report lists them all.")
