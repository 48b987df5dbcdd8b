"""Whether this process can train on its GPU."""

import functools
import warnings

import torch
from torch.nn import functional

from pcbias._base.errors import first_line
from pcbias._conditions.user_code.calling import out_of_memory


@functools.cache
def obstacle() -> str | None:
    """Real kernels are run, since torch calls a card available that it has no kernels for."""
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return f"torch {torch.__version__} can't use CUDA there"
        try:
            square = torch.ones(8, 8, device="cuda")
            functional.conv2d(
                (square @ square)[None, None], square[None, None, :3, :3]
            ).sum().item()
        except (RuntimeError, AssertionError) as error:
            if "engine" not in str(error) and out_of_memory(error):  # The card is only busy.
                raise
            return f"torch {torch.__version__} can't run its kernels there ({first_line(error)})"
    return None
