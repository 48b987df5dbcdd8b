"""`pcbias collect`: merge one store into another."""

from argparse import Namespace

from pcbias._cli.display import say, warn
from pcbias._store.collect import collect
from pcbias._store.store import Store


def command(options: Namespace) -> int:
    source = Store(options.source)
    target = Store(options.store, create=True)
    collected = collect(source, target)
    for path in collected.damaged:
        warn(f"{source.files.where(path)} is damaged, and wasn't copied. Run its sweep again.")
    if collected.clashes:
        warn(
            f"{collected.clashes:,} recorded members weren't copied, because the store has other "
            "runs under their numbers. Give each machine's Recorder its own `member` numbers."
        )
    say(f"Collected {collected.members:,} new members into {target.files.where()}.")
    say("`pcbias report` and `pcbias ui` bring its report and MLflow up to date.")
    return 1 if collected.damaged or collected.clashes else 0
