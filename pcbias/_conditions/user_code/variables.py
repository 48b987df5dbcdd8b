"""The environment variables that a user's function reads."""

import os
import re
from collections.abc import Mapping, Set

Variables = Mapping[str, str | None]  # None if one isn't set.

# These differ between jobs and between workers. Names that could as well be a network's setting,
# such as RANK, TEMP and an array's task number, aren't among them.
_OF_THE_MACHINE = re.compile(
    r"TMP(DIR)?|SCRATCH|HOME|USER(NAME)?|LOGNAME|HOST(NAME)?|(OLD)?PWD|(PYTHON)?PATH|SHELL|SHLVL|_"
    r"|TERM|DISPLAY|VIRTUAL_ENV|(TORCH|HF)_HOME|PCBIAS_(CACHE|STORE)|\w+_VISIBLE_DEVICES"
    r"|\w+_NUM_THREADS|JOB_(ID|NAME)|LOCAL_RANK|WORLD_SIZE|MASTER_(ADDR|PORT)"
    r"|(LD|XDG|SSH|CONDA|CUDA|NVIDIA|NCCL|OMP|MKL|RAY|KUBERNETES)_\w*"
    r"|(SLURMD?|PBS|LSB|SGE)_(?!ARRAY_?(TASK_ID|ID|INDEX)$|JOBINDEX$|TASK_ID$)\w*"
)
_ACCESS = {"environ", "getenv"}


def describes_machine(name: str) -> bool:
    return bool(_OF_THE_MACHINE.fullmatch(name))


def mentioned(words: Set[str]) -> dict[str, str | None]:
    """Those that code with these words in it may read on any branch, or pick from a list of all.

    A word in capitals, or with an underscore at its end, may be the start of a name.
    """
    if not words & _ACCESS:
        return {}
    names = {w for w in words if w.isascii() and w.isidentifier() and not describes_machine(w)}
    capitals = {name for name in names if name.isupper()}
    whole = {name.upper() for name in names}
    starts = tuple(n.upper() for n in names if n.endswith("_") or (n in capitals and len(n) > 2))
    ends = tuple(name for name in capitals if name.startswith("_"))
    present = {
        name
        for name in os.environ
        if name.upper() in whole or name.upper().startswith(starts) or name.endswith(ends)
    }
    return {name: os.environ.get(name) for name in capitals | present}


def set_variables(variables: Variables) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
