"""How does each layer's effective rank change as a network learns?

Run `python examples/own_measurement.py`. `pcbias ui` then has a curve for each layer, and
`pcbias.Results().table("effective_rank")` has a row for each member, epoch and layer.
"""

from collections.abc import Iterator

import torch

import pcbias


@pcbias.measurement(every=2, by="layer")
def effective_rank(snapshot: pcbias.Snapshot) -> Iterator[dict[str, object]]:
    """The exponential of the entropy of a matrix's singular values, once they sum to one."""
    layers = (m for m in snapshot.network.modules() if isinstance(m, torch.nn.Linear))
    for number, layer in enumerate(layers, 1):
        singular = torch.linalg.svdvals(layer.weight)
        entropy = torch.special.entr(singular / singular.sum()).sum()
        yield {"layer": number, "rank": entropy.exp()}


sweep = pcbias.Sweep(
    "effective-rank",
    quick=pcbias.Grid(
        dataset="digits",
        model=["linear", "mlp"],
        depth=3,
        width=32,
        lr=0.05,
        weight_decay=0.02,
        epochs=30,
        members=6,
    ),
    measure=[effective_rank],
)

if __name__ == "__main__":
    sweep.main()
