"""A user's function as a measurement: the decorator, and the probe that calls the function."""

import copy
import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, overload

import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._conditions.rules import COUNT, Value, listed
from pcbias._conditions.settings import Condition, digest
from pcbias._conditions.user_code.calling import blamed, seeded
from pcbias._conditions.user_code.code import Captures, UserCode, short_name
from pcbias._conditions.user_code.part import Part
from pcbias._data.dataset import example_shape
from pcbias._measurements._measurement import Measurement
from pcbias._measurements._probe import Keys, Probe, Setup
from pcbias._measurements._rows import KEYS, as_table
from pcbias._store.schemas import stacked

if TYPE_CHECKING:
    from torch import Tensor, nn

    from pcbias._training.steps.learner import Learner

BY = b"by"  # In a table's Parquet metadata: the columns that tell an epoch's rows apart.


class Snapshot:
    """One member after an epoch. Epoch 0 is the untrained network.

    The network and the data are copies, made when they are first asked for. So nothing that a
    measurement does to them changes training.
    """

    def __init__(self, setup: Setup, row: int, epoch: int) -> None:
        self._setup, self._row = setup, row
        self.epoch: int = epoch
        self.member: int = setup.members[row]
        self.condition: Condition = setup.condition

    @functools.cached_property
    def network(self) -> "nn.Module":
        """In eval mode, on the device that trains it."""
        import torch

        network = self._setup.networks[self._row]
        # deepcopy refuses a tensor that autograd made, and a module may keep its last activation.
        kept = (value for module in network.modules() for value in vars(module).values())
        memo = {id(t): t.detach().clone() for t in kept if torch.is_tensor(t) and not t.is_leaf}
        copied = copy.deepcopy(network, memo).eval()
        for parameter in copied.parameters():  # Convolutions train with their channels last.
            parameter.data = parameter.data.contiguous()
        return copied

    @functools.cached_property
    def x_train(self) -> "Tensor":
        """As the network takes them: [n, channels, height, width], or [n, features]."""
        return self._inputs("train")

    @functools.cached_property
    def y_train(self) -> "Tensor":
        """The labels that it trains on."""
        return self._setup.y["train"].clone()

    @functools.cached_property
    def x_test(self) -> "Tensor":
        return self._inputs("test")

    @functools.cached_property
    def y_test(self) -> "Tensor":
        return self._setup.y["test"].clone()

    def _inputs(self, split: str) -> "Tensor":
        return self._setup.x[split].reshape(-1, *example_shape(self._setup.data.shape)).clone()


@dataclass(frozen=True, eq=False, repr=False)
class UserMeasurement(Part):
    """What `measurement` makes of a function."""

    every: int | Literal["last"] = 1
    by: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.every != "last":
            object.__setattr__(self, "every", COUNT.parse('every, if not "last",', self.every))
        object.__setattr__(self, "by", tuple(map(str, listed(self.by))))
        if taken := [name for name in (*self.by, *self.parameters) if name in KEYS]:
            raise InputError(f"{self.name} can't use the name {taken[0]}: pcbias adds that column.")

    def resolve(self, capture: Captures) -> Measurement:
        """Its table is named for the code and for all else that decides the rows."""
        code, combinations = capture(self.function, self.version), self.combinations()
        options = {"every": self.every, "by": self.by, "parameters": combinations}
        if self.version is None:
            name = f"{self.name}@{digest(options | {'code': code})[:12]}"
        else:
            name = f"{code}-{digest(options)[:6]}"
        probe = functools.partial(UserProbe, code, self.every, tuple(self.by), combinations)
        return Measurement(name, probe, code=code)


@overload
def measurement(function: Callable[..., Any], /) -> UserMeasurement: ...
@overload
def measurement(
    *,
    every: int | Literal["last"] = 1,
    by: str | Sequence[str] = (),
    version: str | int | None = None,
) -> Callable[[Callable[..., Any]], UserMeasurement]: ...
def measurement(
    function: Any = None, /, *, every: Any = 1, by: Any = (), version: Any = None
) -> Any:
    """Make a function into something that a sweep can `measure`.

    The function takes a `Snapshot` and its own parameters. It returns a number, a dict of columns,
    or several such dicts, which the columns named in `by` tell apart.

    It is called at epoch 0, at every so many epochs and at the last, or with `every="last"` at the
    last alone. `version` names the code in place of its hash.
    """
    make = functools.partial(UserMeasurement, version=version, every=every, by=by)
    return make if function is None else make(function)


class UserProbe(Probe):
    def __init__(
        self,
        code: UserCode,
        every: int | str,
        by: tuple[str, ...],
        combinations: list[dict[str, Value]],
        setup: Setup,
    ) -> None:
        super().__init__(setup)
        self._code, self._every, self._by, self._combinations = code, every, by, combinations
        self._tables: list[list[pa.Table]] = [[] for _ in setup.members]

    def after_epoch(self, epoch: int, learner: "Learner") -> None:
        setup = self._setup
        if epoch == setup.condition.epochs or (
            isinstance(self._every, int) and not epoch % self._every
        ):
            for row, member in enumerate(setup.members):
                if (
                    member not in setup.diverged
                ):  # Its weights may be NaN, and its rows are dropped.
                    self._tables[row] += self._measure(row, epoch)

    def rehearse(self, learner: "Learner") -> None:
        self._measure(0, 0 if isinstance(self._every, int) else self._setup.condition.epochs)

    def state(self) -> Any:
        import torch

        def serialised(tables: list[pa.Table]) -> "Tensor":
            table, sink = stacked(tables), pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table.combine_chunks())
            return torch.frombuffer(bytearray(sink.getvalue()), dtype=torch.uint8)

        return [[serialised(tables)] if tables else [] for tables in self._tables]

    def restore(self, state: Any) -> None:
        self._tables = [[pa.ipc.open_stream(t.numpy()).read_all() for t in row] for row in state]

    def table(self, rows: list[int], keys: Keys) -> pa.Table:
        table = stacked([table for row in rows for table in self._tables[row]])
        table = table.add_column(0, "condition", pa.repeat(keys.condition, len(table)))
        parameters = dict.fromkeys(key for each in self._combinations for key in each)
        return table.replace_schema_metadata({BY: json.dumps([*parameters, *self._by])})

    def _measure(self, row: int, epoch: int) -> list[pa.Table]:
        setup, name, tables = self._setup, short_name(self._code), []
        keys = {"member": setup.members[row], "epoch": epoch, "step": epoch * setup.steps_per_epoch}
        seed = int(digest(keys | {"seeds": setup.condition.entropy(setup.data.data_id)}), 16) >> 1
        for parameters in self._combinations:
            with blamed(f"The measurement {name}"):
                # Loaded anew, so that what one call keeps in a global can't reach the next.
                function = self._code.load()
                with seeded(seed):
                    found = function(Snapshot(setup, row, epoch), **parameters)
                    tables.append(as_table(found, keys, parameters, self._by))
        return tables
