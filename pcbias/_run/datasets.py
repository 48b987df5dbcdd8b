"""What the store keeps of a dataset: its examples, its spectra, and the scores that they give."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from pcbias._conditions.settings import BY_CHANNEL
from pcbias._data.prepare import Preparer
from pcbias._data.spectrum import CENTRED, UNCENTRED, Gram, Spectrum, stored_name
from pcbias._store.cache import cached
from pcbias._store.datasets import (
    CRITICAL,
    NEIGHBOURLY,
    as_columns,
    dataset_table,
    examples_table,
    texts_table,
)
from pcbias._store.examples import renamed
from pcbias._store.store import Store
from pcbias._theory.example_scores import critical_pc_scores, neighbour_scores


def register_dataset(store: Store, preparer: Preparer) -> None:
    """Its examples, and its spectra under the preparer's standardisation and the default one."""
    dataset = preparer.dataset
    row = dataset_table(dataset)
    store.add("datasets", dataset.id, lambda: row)
    if store.described("datasets", dataset.id)["names"] != row["names"]:
        with store.files.locked():  # Another run may be adding scores to the examples.
            if store.has("examples", dataset.id):
                now = renamed(store.described("examples", dataset.id), dataset)
                store.replace("examples", dataset.id, now)
            store.replace("datasets", dataset.id, row)
    gram = functools.lru_cache(maxsize=1)(lambda rule: Gram(preparer.under(rule)[0]))

    def decomposed(rule: str, basis: str) -> Spectrum:
        return preparer.real_pcs(gram(rule).spectrum(basis), basis, rule)

    for rule in dict.fromkeys([preparer.rule, BY_CHANNEL]):
        for basis in (CENTRED, UNCENTRED):  # One at a time, since each may take a gigabyte.
            compute = functools.partial(decomposed, rule, basis)
            store.add_spectrum(dataset.id, stored_name(basis, rule), compute)
    if dataset.texts:
        store.add("texts", dataset.id, lambda: texts_table(dataset))
    store.add("examples", dataset.id, lambda: examples_table(dataset))


def score_examples(store: Store, preparer: Preparer, neighbours: bool = True) -> None:
    """Fill in the scores that come from the data alone. No training needs them."""
    dataset, inputs = preparer.dataset, functools.cache(lambda: preparer.under(BY_CHANNEL))

    def fill(group: tuple[str, ...], compute: Callable[[], Mapping[str, Any]]) -> None:
        if not store.has_scores(dataset.id, group):
            columns = cached(f"{group[0]}-{dataset.id}", lambda: as_columns(compute()))
            store.add_scores(dataset.id, columns)

    centred = functools.partial(store.spectrum, dataset.id, CENTRED)
    fill(CRITICAL, lambda: critical_pc_scores(dataset, inputs(), centred()))
    if neighbours:
        fill(NEIGHBOURLY, lambda: neighbour_scores(dataset, inputs()))
