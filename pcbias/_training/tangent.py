"""The tangent kernel of untrained networks, and their outputs. It serves any network."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.calling import blamed, seeded
from pcbias._conditions.user_code.code import short_name
from pcbias._data.prepare import Prepared
from pcbias._measurements._recurrent import differentiable_in_eval_mode
from pcbias._theory.forecast import Tangent
from pcbias._training.device import device_for_tryouts
from pcbias._training.outputs import by_class, output_rows
from pcbias._training.steps.autograd import in_parts

_AVERAGED = 3  # The kernel is a mean over this many initialisations.
# A longer gradient is hashed into this many sums with random signs (a count sketch). The error of
# an inner product is then about 1 / √_FOLDED of the product of the two lengths.
_FOLDED = 2**14


def tangent_kernel(c: Condition, data: Prepared, members: int, rng: np.random.Generator) -> Tangent:
    """The kernel over the training examples, and the logits of `members` networks on them."""
    device = "cpu" if c.part("model").built_in else device_for_tryouts()
    x = torch.tensor(data.x_train, device=device)
    kernel, logits = torch.zeros(len(x), len(x), device=device), []
    with blamed(f"The kernel of {short_name(c.model)}"), seeded(int(rng.integers(2**63))):
        for member in range(members):
            network = c.part("model").build(c, data.shape, data.classes, rng, device)
            with torch.no_grad():
                batch_norm = _fit_batch_norm(network, x)
                network.eval()
                logits.append(torch.cat([_logits(network, rows) for rows in in_parts(x)]).T)
            if member < _AVERAGED:
                direction = torch.randn(data.classes, dtype=x.dtype).to(device)
                with differentiable_in_eval_mode([network]):
                    gradients = _gradients(network, x, direction / direction.norm())
                kernel.addmm_(gradients, gradients.T, alpha=1 / min(members, _AVERAGED))
    outputs = torch.stack(logits).float().cpu()
    return Tangent(kernel.double().cpu().numpy(), outputs.numpy(), batch_norm)


def _fit_batch_norm(network: nn.Module, x: Tensor) -> bool:
    """Gives any batch norm the data's statistics. Untrained, in eval mode, it would do nothing."""
    layers = [m for m in network.train().modules() if isinstance(m, _BatchNorm) and m.training]
    for layer in layers:
        layer.reset_running_stats()
        layer.momentum = None  # A plain mean over the parts.
    for rows in in_parts(x) if layers else ():
        network(rows.clone())
    return bool(layers)


def _logits(network: nn.Module, x: Tensor) -> Tensor:
    return by_class(output_rows(network(x.clone()), len(x)))


@torch.enable_grad()
def _gradients(network: nn.Module, x: Tensor, direction: Tensor) -> Tensor:
    """Each example's gradient of its logits, projected on one direction among the classes."""
    parameters = [p for p in network.parameters() if p.requires_grad]
    total = sum(p.numel() for p in parameters)
    width = min(total, _FOLDED)
    flat = x.new_zeros(-(-total // width) * width)
    signs = 2 * torch.randint(2, flat.shape, dtype=x.dtype).to(x.device) - 1
    found = torch.empty(len(x), width, device=x.device)
    for i in range(len(x)):
        value = _logits(network, x[i : i + 1])[0] @ direction
        parts = torch.autograd.grad(value, parameters, allow_unused=True, materialize_grads=True)
        torch.cat([part.flatten() for part in parts], out=flat[:total])
        found[i] = flat.mul_(signs).view(-1, width).sum(0)
    return found
