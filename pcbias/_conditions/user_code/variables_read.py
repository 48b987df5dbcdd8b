"""Which environment variables are part of a function's identity.

A variable counts if a trial call looks it up or the code mentions its name, unless it only
describes the machine.
"""

import os
import re
from collections.abc import Mapping, Set
from types import CodeType, FrameType

from pcbias._conditions.user_code.source import is_own_frame

Variables = Mapping[str, str | None]  # None if one isn't set.

# These differ between jobs and between workers. Names that could as well be a network's setting,
# such as RANK, TEMP and an array job's task number, aren't among them.
_OF_THE_MACHINE = re.compile(
    r"TMP(DIR)?|SCRATCH|HOME|USER(NAME)?|LOGNAME|HOST(NAME)?|(OLD)?PWD|(PYTHON)?PATH|SHELL|SHLVL|_"
    r"|TERM|DISPLAY|VIRTUAL_ENV|(TORCH|HF)_HOME|PCBIAS_(CACHE|STORE)|\w+_VISIBLE_DEVICES"
    r"|\w+_NUM_THREADS|JOB_(ID|NAME)|LOCAL_RANK|WORLD_SIZE|MASTER_(ADDR|PORT)"
    r"|(LD|XDG|SSH|CONDA|CUDA|NVIDIA|NCCL|OMP|MKL|RAY|KUBERNETES)_\w*"
    r"|(SLURMD?|PBS|LSB|SGE)_(?!ARRAY_?(TASK_ID|ID|INDEX)$|JOBINDEX$|TASK_ID$)\w*"
)
_METHODS = ("__getitem__", "__setitem__", "__iter__", "setdefault")  # `get` and `pop` call these.


class VariablesRead:
    def __init__(self, words: Set[str]) -> None:
        """`words` are the names and strings in the function's code."""
        self._mentioned = _mentioned(words)
        self._looked_up: dict[str, str | None] = {}  # Each with the value that it first had.
        self._loops: set[tuple[CodeType, int]] = set()  # Places that go through all variables.

    def found(self) -> Variables:
        variables = self._mentioned | self._looked_up
        return {name: v for name, v in variables.items() if not _OF_THE_MACHINE.fullmatch(name)}

    def reset(self) -> None:
        """Put back any variable that an earlier trial call removed or changed."""
        set_variables(self._looked_up)

    def note_access(self, frame: FrameType) -> None:
        """Take a frame for which `accesses_environment` holds."""
        method, key, caller = frame.f_code.co_name, frame.f_locals.get("key"), frame.f_back
        while caller and caller.f_globals.get("__name__") in ("os", "collections.abc"):
            caller = caller.f_back
        if not caller or not is_own_frame(caller):
            return
        place = caller.f_code, caller.f_lasti
        if method == "__iter__":  # A copy or a loop looks up all of them. Mentioned ones count.
            self._loops.add(place)
        elif not isinstance(key, str) or place in self._loops or _OF_THE_MACHINE.fullmatch(key):
            return
        elif method == "__setitem__":
            self._mentioned.pop(key, None)
        else:  # `setdefault` leaves its default set, and the next run must have the same id.
            self._looked_up.setdefault(key, os.environ.get(key, frame.f_locals.get("value")))


def accesses_environment(frame: FrameType) -> bool:
    return frame.f_code.co_name in _METHODS and frame.f_locals.get("self") is os.environ


def set_variables(variables: Variables) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _mentioned(words: Set[str]) -> dict[str, str | None]:
    """The variables that code with these words could read on any branch.

    A word may be a whole name, or part of one: `NET_` and `NET` may start a name, and `_SIZE` may
    end one.
    """
    if not words & {"environ", "getenv"}:
        return {}
    names = {w for w in words if w.isascii() and w.isidentifier()}
    names = {name for name in names if not _OF_THE_MACHINE.fullmatch(name)}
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
