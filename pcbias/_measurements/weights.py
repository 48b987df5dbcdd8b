"""The trained network's parameters and buffers, as raw bytes, so that loading runs no code."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from pcbias._base.errors import InputError
from pcbias._measurements._measurement import Measurement
from pcbias._measurements._probe import Keys, Probe
from pcbias._store.schemas import per_member

if TYPE_CHECKING:
    from torch import Tensor, nn


class Weights(Probe):
    """It reads the networks once training is over, so checkpoints don't hold them twice."""

    schema = per_member(
        name=pa.string(), dtype=pa.string(), shape=pa.list_(pa.int64()), bytes=pa.large_binary()
    )

    def table(self, rows: list[int], keys: Keys) -> pa.Table:
        import torch

        found = [
            {
                "condition": keys.condition,
                "member": member,
                "name": name,
                "dtype": str(tensor.dtype).removeprefix("torch."),
                "shape": list(tensor.shape),
                "bytes": tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes(),
            }
            for row, member in zip(rows, keys.members, strict=True)
            for name, tensor in _tensors(self._setup.networks[row]).items()
        ]
        return pa.Table.from_pylist(found, self.schema)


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


MEASUREMENT = Measurement("weights", Weights, disk=lambda cost: cost.weight_bytes)
