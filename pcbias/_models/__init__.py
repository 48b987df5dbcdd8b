"""The kinds of model. Each is a folder with a `FAMILY`, which `_conditions/models.py` names."""

import importlib
from collections.abc import Sequence

from pcbias._conditions.settings import Condition
from pcbias._data.prepare import Prepared
from pcbias._measurements._measurement import Measurement
from pcbias._models.base import Family, Trainer


def family_of(condition: Condition) -> Family:
    return importlib.import_module(f"{__name__}.{condition.traits.family}").FAMILY


def trainer_for(
    condition: Condition,
    data: Prepared | None,
    members: Sequence[int],
    device: str = "cpu",
    measurements: Sequence[Measurement] = (),
) -> Trainer:
    return family_of(condition).trainer(condition, data, members, device, measurements)
