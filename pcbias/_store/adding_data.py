"""Gives a store what it lacks of a dataset's tables. `apply` says where they are computed."""

import functools

from pcbias._data.prepare import Apply, Preparer
from pcbias._store import datasets, parquet
from pcbias._store.cache import cached
from pcbias._store.descriptions import spectrum_id
from pcbias._store.schemas import Row, from_rows
from pcbias._store.store import Store


def add_dataset(store: Store, preparer: Preparer) -> None:
    """All of them, in this process."""
    add_spectra(store, preparer, preparer.apply)
    add_examples(store, preparer, preparer.apply)
    add_scores(store, preparer, preparer.apply, neighbours=True)


def add_spectra(store: Store, preparer: Preparer, apply: Apply) -> None:
    """Decompose a dataset once, so that members trained at any time share one basis."""
    id = preparer.dataset.id
    lacking = [b for b in datasets.bases_of(preparer.rule) if not store.has_spectrum(id, b)]
    files = cached(id, lacking, functools.partial(apply, datasets.spectrum_files))
    for basis, content in files.items():
        store.add("spectra", spectrum_id(id, basis), content)


def add_examples(store: Store, preparer: Preparer, apply: Apply) -> None:
    """Store a dataset's description and examples. If they are there, update their names."""
    dataset, id = preparer.dataset, preparer.dataset.id
    store.add("datasets", id, row := datasets.dataset_table(dataset))
    if store.table("datasets", id)["names"] != row["names"]:
        with store.files.locked():
            if store.has("examples", id):
                store.update_examples(id, datasets.as_columns(datasets.names_of(dataset)))
            store.replace("datasets", id, row)
    if dataset.texts:
        store.add("texts", id, lambda: datasets.texts_table(dataset))
    if dataset.groups is not None and list(dataset.groups) != store.groups(id):
        store.replace("groups", id, datasets.by_example("groups", dataset, group=dataset.groups))
    if draw := dataset.draw:
        add_draws(store, id, [{"data_id": id, "pool": draw.pool, "subsample_seed": draw.seed}])
    store.add("examples", id, lambda: apply(datasets.examples_file))


def add_draws(store: Store, id: str, rows: list[Row]) -> None:
    """A draw is in several pools if, say, a file of corrections changes only the others."""
    with store.files.locked():
        known = store.table("draws", id).to_pylist() if store.has("draws", id) else []
        if new := [row for row in rows if row not in known]:
            order = [("pool", "ascending"), ("subsample_seed", "ascending")]
            store.replace("draws", id, from_rows("draws", known + new).sort_by(order))


def add_scores(store: Store, preparer: Preparer, apply: Apply, neighbours: bool) -> None:
    """Fill in the scores that come from the data alone, under the default standardisation."""
    id = preparer.dataset.id
    for group in (datasets.CRITICAL, datasets.NEIGHBOURLY)[: 1 + neighbours]:
        if not store.has_scores(id, group):
            files = cached(id, group[:1], functools.partial(apply, datasets.score_files))
            store.update_examples(id, parquet.decode(files[group[0]]))
