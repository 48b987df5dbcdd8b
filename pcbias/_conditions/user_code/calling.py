"""The surroundings in which a user's function is called: seeded, and with its errors explained."""

import contextlib
import random
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pcbias._base.errors import InputError, first_line
from pcbias._conditions.user_code.fingerprint import is_installed

_PACKAGE = Path(__file__).parents[2]
# In a checkout, these two lie beside the package and not inside it.
_OURS = (_PACKAGE, _PACKAGE.parent / "analysis" / "_")


@contextlib.contextmanager
def blamed(part: str, remedy: str = "") -> Iterator[None]:
    """Raise what goes wrong as an InputError that names the part and the user's line.

    `part` starts the sentence, as `The transform low_pass` does. The original is its cause.
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        if out_of_memory(error):  # The executor answers that with a smaller block.
            raise
        if hasattr(error, "ray_terminate_msg"):  # A worker had SIGTERM, so its block runs again.
            raise
        cause = f"{type(error).__name__}: {first_line(error)}. {remedy}"
        if isinstance(error, SystemExit):
            cause = f"it called sys.exit({', '.join(map(repr, error.args))}). Take that call out."
        if isinstance(error, InputError):  # It has its own remedy.
            cause = f"{str(error).rstrip('.')}."
        message = f"{part} failed{users_line(traceback.extract_tb(error.__traceback__))}: {cause}"
        raise InputError(message.strip()) from error


def out_of_memory(error: BaseException) -> bool:
    # cuDNN and cuBLAS have words of their own for finding no room for a workspace.
    signs = "out of memory", "can't allocate memory", "unable to find an engine", "_STATUS_ALLOC"
    return type(error).__name__.endswith("MemoryError") or any(s in str(error) for s in signs)


def users_line(stack: traceback.StackSummary) -> str:
    """The innermost frame that is neither a library's nor ours."""
    for frame in reversed(stack):
        file = frame.filename
        if not (file.startswith(("<frozen", *map(str, _OURS))) or is_installed(file)):
            return f" in {frame.name} ({file}, line {frame.lineno})"
    return ""


def seed_python_and_numpy(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed Python's, numpy's and torch's global generators, and put them back afterwards."""
    states = random.getstate(), np.random.get_state()
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, states[0])
        stack.callback(np.random.set_state, states[1])
        seed_python_and_numpy(seed)
        if torch := sys.modules.get("torch"):  # Code that draws from torch has imported it.
            cards = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
            stack.enter_context(torch.random.fork_rng(devices=cards))
            torch.default_generator.manual_seed(seed)
            if cards:
                torch.cuda.manual_seed(seed)
        yield
