"""What can be recorded as networks train. Each built-in measurement is the file of its name.

The files that start with an underscore are what they share with users' measurements. Start with
`_probe.py`. A store is read without torch, so these files import it inside functions.
"""

import functools
import importlib
import pkgutil


@functools.cache
def built_in_names():  # moved
    return tuple(m.name for m in pkgutil.iter_modules(__path__) if not m.name.startswith("_"))


def built_in(name):  # moved
    declaration = importlib.import_module(f"{__name__}._declaration")
    part = declaration.find_measurement(name)
    found = part.resolve(None)
    object.__setattr__(found, "tidy", part.probe.tidy)
    if found.probe:
        found.probe.schema = part.probe.schema
    return found
