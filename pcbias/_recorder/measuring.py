"""Takes a user's measurements on a recorded loop, as a sweep takes them on its members."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn

from pcbias._base.errors import InputError
from pcbias._built_in import RESERVED_NAMES
from pcbias._conditions.condition import Condition
from pcbias._conditions.rules import listed
from pcbias._conditions.user_code.code import Captures, short_name
from pcbias._measurements._cadence import Moment
from pcbias._measurements._declaration import find_measurement, resolve_measurements
from pcbias._measurements._snapshot import UsersFunction
from pcbias._recorder.model import device_of, main_input
from pcbias._recorder.split import Split


@dataclass(frozen=True)
class Loop:
    """What a `Snapshot` reads. Tensors are on the model's device, in the order of the scores."""

    condition: Condition
    data_id: str
    networks: Sequence[nn.Module]
    splits: Mapping[str, Split]
    members: Sequence[int] = (0,)  # The store numbers a run when it ends.

    def inputs(self, split: str) -> Tensor:
        x = self._split(split).outputs(main_input)
        like = next(self.networks[0].parameters(), x)
        return x.to(like.device, like.dtype if x.is_floating_point() else x.dtype)

    def labels(self, split: str) -> Tensor:
        return torch.tensor(self._split(split).labels).long().to(device_of(self.networks[0]))

    def _split(self, name: str) -> Split:
        if name not in self.splits:
            raise InputError("the Recorder has no test split. Give it Data(train, test=test)")
        return self.splits[name]


class Measuring:
    def __init__(self, name: str, measure: Any, has_model: bool) -> None:
        for each in map(find_measurement, measure := listed(measure)):
            if not has_model:
                raise InputError("A measurement reads the network, so give the Recorder a model.")
            if each.built_in:
                raise InputError(
                    f"{each.name} is taken only of networks that a sweep trains. A Recorder takes "
                    "functions under @pcbias.measurement."
                )
            if each.cadence.by_step:
                raise InputError(f"A Recorder sees no steps. Give {each.name} `every`, in epochs.")
            pkgutil.resolve_name(RESERVED_NAMES)("A measurement", each.name)
        capture = Captures()
        self._planned = {each.name: each for each in resolve_measurements(name, measure, capture)}
        self.functions = capture.functions()
        self._rows: dict[str, list[pa.Table]] = {name: [] for name in self._planned}
        self.faults: list[str] = []  # Of the measurements that have been given up.
        self._recorded: list[Tensor] = []  # The model's values at the latest record.

    @property
    def names(self) -> list[str]:
        """Of their tables."""
        return list(self._rows)

    def take(self, loop: Loop, epoch: int) -> None:
        """At epoch 0 each is tried, and a fault is raised.

        A later fault costs only that measurement, since the run can't be made again.
        """
        for name in self.names:
            moment = Moment(epoch, 0, True, epoch == loop.condition.epochs)
            if (due := self._planned[name].cadence.includes(moment)) or epoch == 0:
                try:
                    with torch.inference_mode(False), torch.enable_grad():
                        self._rows[name] += self._function(name).rows(loop, 0, epoch, None) * due
                except InputError as error:
                    if epoch == 0:
                        raise
                    del self._rows[name]
                    self.faults.append(f"{error} This run is stored without {short_name(name)}.")

    def remember(self, model: nn.Module) -> None:
        """A loop that stops early may restore its best weights before it calls `finish`."""
        if self.names:
            self._recorded = [each.detach().to("cpu", copy=True) for each in _tensors(model)]

    def recall(self, model: nn.Module) -> None:
        """Give the model those values again. Call it under an `Undo`."""
        for tensor, then in zip(_tensors(model), self._recorded, strict=False):
            tensor.data = then.to(tensor)

    def tables(self, id: str) -> dict[str, pa.Table]:
        return {name: self._function(name).table(rows, id) for name, rows in self._rows.items()}

    def _function(self, name: str) -> UsersFunction:
        return UsersFunction(**self._planned[name].arguments)


def _tensors(model: nn.Module) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()]
