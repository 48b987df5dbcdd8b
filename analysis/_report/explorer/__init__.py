"""The interactive views: their scripts, and the data files that those load when they are needed.

A page that is opened from disk may load scripts, and can't fetch anything else. So each data file
is a script that hands one value to `pcbias.provide`.
"""

import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import resources

from pcbias._store.ledger import Row
from pcbias.analysis._claims.evidence import Evidence
from pcbias.analysis._report.explorer import data
from pcbias.analysis._report.explorer.thumbnails import example_files
from pcbias.analysis._report.reuse import Reuse, results_of

_SCRIPTS = "core", "plots", "grid", "examples", "main"
_MOST_EXAMPLES = 200_000
# Of one study, short of --all-figures. A larger one has details for its central conditions.
_MOST_ROWS, _MOST_DETAILED, _MOST_IN_FOCUS = 5_000_000, 500, 7
_READERS = 2  # Threads. Each holds a file of members in memory.


def explorer_files(
    studies: list[Evidence], loc: list[Row], everything: bool, reuse: Reuse
) -> Iterator[tuple[str, bytes]]:
    if not studies:
        return
    own = (resources.files(__package__).joinpath(f"{name}.js").read_text() for name in _SCRIPTS)
    yield "explorer/explorer.js", "\n".join(own).encode()
    library = resources.files("plotly").joinpath("package_data/plotly.min.js")
    yield "explorer/plotly.js", library.read_bytes()
    written: set[str] = set()
    for evidence in studies:
        study, store, inventory = evidence.study, evidence.store, evidence.inventory
        ids, examples = list(evidence.statistics.summaries), study.data["train"]
        listed = examples <= _MOST_EXAMPLES and inventory.has_examples(study.rows[ids[0]])
        if not everything and (len(ids) > _MOST_DETAILED or len(ids) * examples > _MOST_ROWS):
            ids = study.focus(ids, _MOST_IN_FOCUS)
        yield data.script(f"study-{study.slug}", data.of_study(evidence, loc, ids, listed))
        if listed and study.data_id not in written:
            make = functools.partial(example_files, store, study.data_id)
            yield from reuse.get(["examples", study.data], make).items()
        scored = store.files.sizes("examples", study.data_id)
        details = functools.partial(_details, evidence, listed, scored, reuse)
        with ThreadPoolExecutor(_READERS) as threads:
            for files in threads.map(details, (id for id in ids if id not in written)):
                yield from files.items()
        written |= {study.data_id, *ids}


def _details(
    evidence: Evidence, listed: bool, scored: object, reuse: Reuse, id: str
) -> dict[str, bytes]:
    shows = "details", id, listed, scored, results_of(evidence.study, evidence.inventory, [id])
    return reuse.get(shows, functools.partial(data.of_condition, evidence, id, listed))
