"""A user's function as a probe: the `Snapshot` that it gets, and the rows that it returns."""

import copy
import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._conditions.condition import Condition, digest
from pcbias._conditions.rules import Value
from pcbias._conditions.user_code.calling import blamed, seeded
from pcbias._conditions.user_code.code import UserCode, short_name
from pcbias._measurements._cadence import LAST, Cadence, Moment
from pcbias._measurements._probe import Keys, Probe, Setup, Stack
from pcbias._measurements._recurrent import differentiable_in_eval_mode
from pcbias._store.schemas import STEP_KEYS, stacked

if TYPE_CHECKING:
    from torch import Tensor, nn

KEYS = STEP_KEYS.names  # The columns that pcbias adds.
LABELS = b"by"  # In the table's Parquet metadata: the columns that tell an epoch's rows apart.


class Members(Protocol):
    """What a snapshot is taken of: a block's `Setup`, or a recorded loop."""

    @property
    def condition(self) -> Condition: ...
    @property
    def data_id(self) -> str: ...
    @property
    def members(self) -> Sequence[int]: ...
    @property
    def networks(self) -> Sequence["nn.Module"]: ...
    def inputs(self, split: str) -> "Tensor": ...
    def labels(self, split: str) -> "Tensor": ...


class Snapshot:
    """One member after `step` steps, the latest of them in `epoch`. Step 0 is before training.

    The network and the data are copies, made when they are first asked for. So nothing that a
    measurement does to them changes training.
    """

    def __init__(self, setup: Members, row: int, epoch: int, step: int | None) -> None:
        self._setup, self._row = setup, row
        self.epoch = epoch
        self.step = step  # None in a recorded loop.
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
        return self._setup.inputs("train")

    @functools.cached_property
    def y_train(self) -> "Tensor":
        """The labels that it trains on."""
        return self._setup.labels("train")

    @functools.cached_property
    def x_test(self) -> "Tensor":
        return self._setup.inputs("test")

    @functools.cached_property
    def y_test(self) -> "Tensor":
        return self._setup.labels("test")


@dataclass(frozen=True)
class UsersFunction:
    code: UserCode
    by: Sequence[str]
    combinations: list[dict[str, Value]]  # Of its parameters.

    def rows(self, setup: Members, row: int, epoch: int, step: int | None) -> list[pa.Table]:
        """Calls it on one member, once for each combination."""
        keys, tables = {"member": setup.members[row], "epoch": epoch, "step": step}, []
        seed = int(digest(keys | {"seeds": setup.condition.entropy(setup.data_id)}), 16) >> 1
        for parameters in self.combinations:
            with blamed(f"The measurement {short_name(self.code)}"):
                # Loaded anew, so that what one call keeps in a global can't reach the next.
                function = self.code.load()
                with seeded(seed), differentiable_in_eval_mode([setup.networks[row]]):
                    found = function(Snapshot(setup, row, epoch, step), **parameters)
                    tables.append(_as_table(found, keys, parameters, self.by))
        return tables

    def table(self, rows: list[pa.Table], condition: str, by_step: bool = False) -> pa.Table:
        table = stacked(rows)
        table = table.add_column(0, "condition", pa.repeat(condition, len(table)))
        parameters = dict.fromkeys(key for each in self.combinations for key in each)
        labels = [*["step"] * by_step, *parameters, *self.by]
        return table.replace_schema_metadata({LABELS: json.dumps(labels)})


class SnapshotProbe(Probe):
    def __init__(
        self,
        setup: Setup,
        cadence: Cadence,
        code: UserCode,
        by: Sequence[str],
        combinations: list[dict[str, Value]],
    ) -> None:
        super().__init__(setup, cadence)
        self._function = UsersFunction(code, by, combinations)
        self._tables: list[list[pa.Table]] = [[] for _ in setup.members]
        self._faults: dict[int, InputError] = {}  # By row, in this epoch.

    def rehearse(self, stack: Stack) -> None:
        self._call(
            0, self._setup.last if self._cadence == LAST else self._setup.timetable.moment(0)
        )

    def observe(self, moment: Moment, stack: Stack) -> None:
        """A diverging member's weights may be NaN, and the function may fail on them.

        Divergence is found only when an epoch ends, so an earlier fault waits until then.
        """
        due = self._cadence.includes(moment)
        for row, member in enumerate(self._setup.members) if due or moment.ends_epoch else ():
            if member in self._setup.diverged:
                continue
            if due and row not in self._faults:
                try:
                    self._tables[row] += self._call(row, moment)
                except InputError as error:
                    self._faults[row] = error
            if moment.ends_epoch and row in self._faults:
                raise self._faults[row]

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
        own = [table for row in rows for table in self._tables[row]]
        return self._function.table(own, keys.condition, self._cadence.by_step)

    def _call(self, row: int, moment: Moment) -> list[pa.Table]:
        return self._function.rows(self._setup, row, moment.epoch, moment.step)


def _as_table(
    found: Any, keys: Mapping[str, int | None], parameters: dict[str, Value], by: Sequence[str]
) -> pa.Table:
    """What the function returned. Numbers become floats, so that a column's type never varies."""
    rows = _rows(found)
    names = list(dict.fromkeys([*by, *(key for row in rows for key in row)]))
    for key in names:
        if not isinstance(key, str) or key in KEYS or key in parameters:
            taken = ", ".join([*KEYS, *parameters])
            raise InputError(f"it can't name a column {key!r}. Use any text but {taken}")
    columns = {key: [_value(key, row.get(key), key in by) for row in rows] for key in names}
    for key in by:
        if any(value is None for value in columns[key]):
            raise InputError(f"by names {key!r}, and a row has no value for it")
    if len(rows) > max(1, len(set(zip(*(columns[key] for key in by), strict=True)))):
        raise InputError(
            "it gives several rows that nothing tells apart. Put a column such as `layer` in each, "
            'and name it in the decorator, as in @pcbias.measurement(by="layer")'
        )
    table = {
        k: pa.repeat(pa.scalar(v, STEP_KEYS.field(k).type), len(rows)) for k, v in keys.items()
    }
    table |= {key: pa.repeat(value, len(rows)) for key, value in parameters.items()}
    for key, values in columns.items():
        try:
            table[key] = pa.array(values)
        except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
            raise InputError(f"its column {key!r} mixes kinds of value") from error
    return pa.table(table)


def _rows(found: Any) -> list[Mapping[str, Any]]:
    if found is None:
        raise InputError("it returns nothing. Return a number or a dict, or yield dicts")
    if isinstance(found, Mapping):
        return [found]
    if isinstance(found, Iterable) and not (hasattr(found, "shape") or isinstance(found, str)):
        found = list(found)
        if all(isinstance(row, Mapping) for row in found):
            return found
    return [{"value": found}]


def _value(key: str, value: Any, is_label: bool) -> Any:
    if value is None or isinstance(value, str):
        return value
    array = np.asarray(_on_host(value))
    if array.dtype.kind not in "biuf" or (is_label and array.ndim):
        allowed = "a number or text" if is_label else "a number, text or an array of numbers"
        kind = array.dtype if array.dtype.kind == "c" else type(value).__name__
        raise InputError(f"its column {key!r} must hold {allowed}, not {kind}")
    return array.item() if is_label else _nested(array.astype(np.float64))


def _on_host(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_on_host(each) for each in value]
    if hasattr(value, "detach"):  # A tensor. numpy has no bfloat16.
        value = value.detach().cpu()
        return (value.double() if value.is_floating_point() else value).numpy()
    return value


def _nested(array: np.ndarray) -> Any:
    """Arrow takes arrays of one axis, and lists of those."""
    return array.item() if array.ndim == 0 else array if array.ndim == 1 else [*map(_nested, array)]
