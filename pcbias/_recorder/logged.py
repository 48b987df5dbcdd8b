"""Checks the outputs that a Recorder with no model is given."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from pcbias._base.errors import InputError
from pcbias._recorder.model import as_tensor
from pcbias._recorder.split import Split


def logged_outputs(
    given: Mapping[str, Any], splits: Mapping[str, Split], width: int | None
) -> dict[str, Tensor]:
    """[examples, outputs] on each split. `width` is that of the earlier records, if any."""
    if given.keys() != splits.keys():
        wanted = ", ".join(f"{split}=logits" for split in splits)
        raise InputError(f"With no model and these data, each epoch is record({wanted}).")
    found = {}
    for split, values in given.items():
        rows, examples = as_tensor(values).detach(), len(splits[split].rows)
        if not rows.is_floating_point():
            raise InputError(
                f"{split} has whole numbers. Give logits or probabilities. If only the predicted "
                "classes were logged, give them as one-hot rows of floats."
            )
        rows = rows[:, None] if rows.ndim == 1 else rows  # One logit for two classes.
        width = width or (rows.shape[1] if rows.shape[:-1] == (examples,) else None)
        if rows.shape != (examples, width):
            raise InputError(
                f"{split} has shape {list(rows.shape)}. Give [{examples}, {width or 'classes'}], "
                "with the examples in the order of the data."
            )
        found[split] = rows.to("cpu", torch.float32)
    return found
