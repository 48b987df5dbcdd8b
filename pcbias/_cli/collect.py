"""`pcbias collect`: merge one store into another."""

from argparse import Namespace

from pcbias._base.terminal import say, warn
from pcbias._base.words import count
from pcbias._store.collect import collect
from pcbias._store.store import Store


def command(options: Namespace) -> int:
    source = Store(options.source)
    target = Store(options.store, create=True)
    collected = collect(source, target)
    for fault in collected.losses:
        warn(f"Not copied. {fault.in_words(source.location)}")
    if collected.duplicates:
        runs = count(collected.duplicates, "recorded run")
        say(f"The store has {runs} already, under other numbers.")
    if collected.renumbered:
        runs = count(collected.renumbered, "recorded run")
        say(f"Gave {runs} the next free numbers, since other runs had theirs.")
    say(f"Collected {collected.members:,} new members into {target.location}.")
    say("`pcbias report` and `pcbias ui` bring its report and MLflow up to date.")
    return 1 if collected.losses else 0
