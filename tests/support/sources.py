"""Rows of features and their labels, in each format that can hold them."""

import numpy as np
import pandas as pd
from torch.utils.data import StackDataset

FORMS = ["arrays", "items", "frame", "npz", "csv", "jsonl", "parquet"]


def saved(form, folder, x, y):
    """A source for `Data`. Its columns are column1, column2 and so on."""
    table = pd.DataFrame(x, columns=[f"column{i + 1}" for i in range(x.shape[1])])
    held = {"arrays": (x, y), "items": StackDataset(x, y), "frame": (table, pd.Series(y))}
    if form in held:
        return held[form]
    path, table = folder / f"t.{form}", table.assign(label=y)
    if form == "npz":
        np.savez(path, x=x, y=y)
    elif form == "jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        getattr(table, f"to_{form}")(path, index=False)
    return path
