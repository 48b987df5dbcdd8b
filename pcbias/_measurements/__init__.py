"""What can be recorded as networks train. Each built-in measurement is the file of its name.

The files that start with an underscore are what they share with users' measurements. Start with
`_probe.py`. A store is read without torch, so these files import it inside functions.
"""

import functools
import importlib
import pkgutil
import types


@functools.cache
def built_in_names():  # moved
    return tuple(m.name for m in pkgutil.iter_modules(__path__) if not m.name.startswith("_"))


def built_in(name):  # moved
    declaration = importlib.import_module(f"{__name__}._declaration")
    part = declaration.find_measurement(name)
    return types.SimpleNamespace(
        tidy=part.probe.tidy, probe=None if part.probe.on_head else part.probe
    )
