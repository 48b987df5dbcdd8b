"""A network's parameters and buffers, as raw bytes, so that loading runs no code."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._measurements._cadence import Moment
from pcbias._measurements._declaration import measurement
from pcbias._measurements._probe import Columns, Keys, Probe, Sizes, Stack
from pcbias._store.meanings import column, list_of, text
from pcbias._store.schemas import per_member

if TYPE_CHECKING:
    from torch import Tensor, nn


@measurement(every="last")
class Weights(Probe):
    schema = per_member(
        "member and tensor of its state_dict",
        text("name", "The tensor's key"),
        text("dtype", "Its torch dtype, such as float32"),
        list_of(pa.int64(), "shape", "Its shape"),
        column(pa.large_binary(), "bytes", "Its values in row-major order, as raw bytes"),
    )

    @staticmethod
    def bytes_per_reading(sizes: Sizes) -> float:
        return sizes.weight_bytes

    def read(self, moment: Moment, stack: Stack) -> Iterator[Columns]:
        if not moment.last:  # `table` reads the last, so that no checkpoint holds it twice.
            states = map(_tensors, self._setup.networks)
            yield {"states": [{k: t.to("cpu", copy=True) for k, t in s.items()} for s in states]}

    def table(self, rows: list[int], keys: Keys) -> pa.Table:
        last = self._setup.last
        states = [_tensors(network) for network in self._setup.networks]
        records = [*self._records, {"epoch": last.epoch, "step": last.step, "states": states}]
        found = [
            record | {"condition": keys.condition, "member": member, "name": name} | _stored(tensor)
            for row, member in zip(rows, keys.members, strict=True)
            for record in records
            for name, tensor in record["states"][row].items()
        ]
        return pa.Table.from_pylist(found, self._table_schema())


def _stored(tensor: "Tensor") -> Columns:
    import torch

    return {
        "dtype": str(tensor.dtype).removeprefix("torch."),
        "shape": list(tensor.shape),
        "bytes": tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes(),
    }


def load(network: "nn.Module", rows: pa.Table) -> None:
    """Give a newly built network one member's stored weights."""
    import torch

    stored = {row["name"]: row for row in rows.to_pylist()}
    if odd := sorted(stored.keys() ^ _tensors(network).keys()):
        raise InputError(f"The network isn't the one that was trained: only one has {odd[0]}.")
    state = {}
    for name, row in stored.items():
        raw = torch.empty(len(row["bytes"]), dtype=torch.uint8)
        raw.numpy()[:] = np.frombuffer(row["bytes"], np.uint8)
        state[name] = raw.view(getattr(torch, row["dtype"])).reshape(row["shape"])
    try:
        network.load_state_dict(state, strict=False)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise InputError(f"The network isn't the one that was trained: {cause}") from error


def _tensors(network: "nn.Module") -> dict[str, "Tensor"]:
    """A module's extra state may be any object, and is left out."""
    import torch

    return {name: v for name, v in network.state_dict().items() if isinstance(v, torch.Tensor)}
