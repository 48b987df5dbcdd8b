from pcbias._store.store import Store

register_dataset, score_examples = Store.add_dataset, Store.score_examples  # moved
