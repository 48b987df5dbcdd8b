"""The tangent kernel of untrained networks, and their outputs. It serves any network."""

import numpy as np
import torch
from torch import Tensor, nn

from pcbias._data.prepare import Prepared
from pcbias._spec.settings import Condition
from pcbias._spec.user_code.calling import blamed, seeded
from pcbias._spec.user_code.code import short_name
from pcbias._training.networks import Networks
from pcbias._training.outputs import by_class, output_rows
from pcbias._training.steps.autograd import in_parts

_STARTS = 3
# A longer gradient is folded to this many sums, with random signs. That keeps its products with
# the others to about 1 / √this of their lengths.
_FOLDED = 2**14


def tangent_kernel(
    family: Networks, c: Condition, data: Prepared, members: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Over the training rows: the kernel [n, n], and so many networks' logits [M, K, n]."""
    x = torch.tensor(data.x_train)
    kernel, logits = torch.zeros(len(x), len(x)), []
    with blamed(f"The kernel of {short_name(c.model)}"), seeded(int(rng.integers(2**63))):
        for member in range(members):
            network = family.build(c, data.shape, data.classes, rng).eval()
            with torch.no_grad():
                logits.append(torch.cat([_logits(network, rows) for rows in in_parts(x)]).T)
            if member < _STARTS:
                direction = torch.randn(data.classes, dtype=x.dtype)
                gradients = _gradients(network, x, direction / direction.norm())
                kernel.addmm_(gradients, gradients.T, alpha=1 / min(members, _STARTS))
    return kernel.double().numpy(), torch.stack(logits).float().numpy()


def _logits(network: nn.Module, x: Tensor) -> Tensor:
    return by_class(output_rows(network(x.clone()), len(x)))


@torch.enable_grad()
def _gradients(network: nn.Module, x: Tensor, direction: Tensor) -> Tensor:
    """Each example's, of its logits along one direction among the classes."""
    parameters = [p for p in network.parameters() if p.requires_grad]
    total = sum(p.numel() for p in parameters)
    width = min(total, _FOLDED)
    flat = x.new_zeros(-(-total // width) * width)
    signs = 2 * torch.randint_like(flat, 2) - 1
    found = torch.empty(len(x), width)
    for i in range(len(x)):
        value = _logits(network, x[i : i + 1])[0] @ direction
        parts = torch.autograd.grad(value, parameters, allow_unused=True, materialize_grads=True)
        torch.cat([part.flatten() for part in parts], out=flat[:total])
        found[i] = flat.mul_(signs).view(-1, width).sum(0)
    return found
