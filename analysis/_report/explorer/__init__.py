"""The interactive views: their scripts, and the data files that those load when they are needed.

A page that is opened from disk may load scripts, and can't fetch anything else. So each data file
is a script that hands one value to `pcbias.provide`.
"""

import functools
from collections.abc import Iterator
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
        scored = store.files.sizes("examples", study.data_id)
        if listed and study.data_id not in written:
            make = functools.partial(example_files, store, study.data_id)
            yield from reuse.get(["examples", study.data], make).items()
        for id in (id for id in ids if id not in written):
            shows = "details", id, listed, scored, results_of(study, inventory, [id])
            details = functools.partial(data.of_condition, evidence, id, listed)
            yield from reuse.get(shows, details).items()
        written |= {study.data_id, *ids}
