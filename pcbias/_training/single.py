"""Autograd on one network of any kind."""

import torch
from torch import Tensor, nn

from pcbias._settings import Condition
from pcbias._training.conv_linear import Linearised
from pcbias._training.learner import Learner, affine, mean_loss
from pcbias._training.optimisers import optimiser_for
from pcbias._training.tuning import keep_freed_memory, tuned

_EVAL_ROWS = 100


class Single(Learner):
    def __init__(self, network: nn.Sequential, condition: Condition, inputs: int) -> None:
        keep_freed_memory()
        network = tuned(network, None)
        self._network, self._condition, self._inputs = network, condition, inputs
        kernels = [p for p in network.parameters() if p.ndim > 1]
        others = [p for p in network.parameters() if p.ndim == 1]
        self._optimiser = optimiser_for(kernels, others, condition)

    def step(self, x: Tensor, targets: Tensor, lr: float) -> None:
        logits = self._network.train()(x[0]).T[None]
        loss = mean_loss(logits, targets, self._condition.loss).sum()
        self._optimiser.step(torch.autograd.grad(loss, self._optimiser.parameters), lr)

    @torch.no_grad()
    def logits(self, x: Tensor) -> Tensor:
        if self._condition.linear:
            products, bias = Linearised(self._network, self._inputs).down()
            return affine(products[0][None], bias[None, :, None], x)
        network = self._network.eval()
        return torch.cat([network(rows) for rows in x.split(_EVAL_ROWS)]).T[None]

    @torch.no_grad()
    def features(self, x: Tensor) -> Tensor:
        body = self._network.eval()[:-1]
        return torch.cat([body(rows) for rows in x.split(_EVAL_ROWS)])[None]

    def settle(self) -> list[Tensor]:
        return [*self._optimiser.state, *self._network.buffers()]

    def compact(self) -> Tensor:
        return Linearised(self._network, self._inputs).down()[0][0][None]
