"""Muon, from `torch.optim`. It orthogonalises each update, so all directions move alike."""

from typing import TYPE_CHECKING

from pcbias._conditions.rules import BELOW_ONE, Setting
from pcbias._training.optimisers.own import optimizer

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer


@optimizer(
    settings={"muon_momentum": Setting(0.95, BELOW_ONE, "Muon's momentum", quiet=True)},
    slots=lambda _: 1,
    decays=True,
)
def muon(
    network: "nn.Module", lr: float, decay: float = 0.0, /, *, muon_momentum: float
) -> "list[Optimizer]":
    """Muon takes only matrices, so biases and gains go to AdamW, at the same rate."""
    from torch import optim

    trained = [p for p in network.parameters() if p.requires_grad]
    found: list[Optimizer] = []
    if matrices := [_as_matrix(p) for p in trained if p.ndim > 1]:
        found.append(optim.Muon(matrices, lr, decay, muon_momentum))
    if others := [p for p in trained if p.ndim <= 1]:
        found.append(optim.AdamW(others, lr, weight_decay=0))
    return found


def _as_matrix(weight: "Tensor") -> "Tensor":
    """A bank of filters as a matrix with a row for each. It shares their memory and gradient."""
    if weight.ndim == 2:
        return weight
    weight.data = weight.data.contiguous()
    matrix = weight.detach().flatten(1)

    def share(own: "Tensor") -> None:
        matrix.grad = None if own.grad is None else own.grad.flatten(1)

    weight.register_post_accumulate_grad_hook(share)
    return matrix
