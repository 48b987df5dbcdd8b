"""The label of a recorded loop, such as `recorded:mine[loss=ce,lr=0.1]@3f9a01bc`.

The whole label is the stored `model`, and is what an id hashes. A `Condition` holds it in pieces:
the label without its brackets, and a setting `config.KEY` for each key of the Recorder's config.
"""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from pcbias._conditions.rules import Value, format_value

RECORDED = "recorded:"  # Starts the model of a run that pcbias didn't train.
CONFIG = "config."
UNSET = "unset"  # Stands for a key of the config that only other loops have.
_LABEL = re.compile(rf"({RECORDED}[\w.-]+)\[(.*)\](@\w+)", re.DOTALL)
_KEY = re.compile(r"(?:^|,)([^\s,=][^,=]*)=")  # A list's own commas are followed by a space.


def config_settings(config: Mapping[str, object]) -> dict[str, Value]:
    """A list, or None, becomes its text."""
    return {
        f"{CONFIG}{key}": value if type(value) is str else _typed(format_value(value))
        for key, value in config.items()
    }


def in_pieces(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """The config is read from the label, unless the settings have it already."""
    if not (label := _LABEL.fullmatch(settings.get("model", ""))):
        return settings
    _, *parts = _KEY.split(label[2])
    config = {CONFIG + key: _typed(text) for key, text in zip(parts[::2], parts[1::2], strict=True)}
    known = any(key.startswith(CONFIG) for key in settings)
    return {**settings, "model": label[1] + label[3], **({} if known else config)}


def with_whole_label(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `in_pieces`."""
    keys = sorted(key for key in settings if key.startswith(CONFIG))
    if not (keys and settings.get("model", "").startswith(RECORDED)):
        return dict(settings)
    config = ",".join(f"{key.removeprefix(CONFIG)}={format_value(settings[key])}" for key in keys)
    name, _, layers = settings["model"].partition("@")
    rest = {key: value for key, value in settings.items() if key not in keys}
    return rest | {"model": f"{name}[{config}]@{layers}"}


def _typed(text: str) -> Value:
    """The number or flag that is spelled exactly so, or else the text."""
    with contextlib.suppress(ValueError):
        value = json.loads(text)
        if isinstance(value, int | float) and abs(value) < 2**63 and format_value(value) == text:
            return value
    return text
