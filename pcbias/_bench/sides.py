"""Three ways to train an ensemble and record its predictions: pcbias, a plain loop, and `vmap`."""

import copy
from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pcbias._base.errors import Error
from pcbias._bench.clock import Clock
from pcbias._conditions.condition import Condition
from pcbias._data.dataset import Outline
from pcbias._data.prepare import Prepared
from pcbias._training.ensemble import Ensemble

Answers = list[Tensor]


def ours(c: Condition, data: Prepared, members: int, device: str, clock: Clock) -> None:
    """In the blocks that a sweep would use, down to their Arrow tables."""

    class Timed(Ensemble):
        def _record_epoch(self, epoch: int) -> None:
            with clock.phase("record"):
                super()._record_epoch(epoch)

        def _observe(self, step: int) -> None:
            with clock.phase("record"):
                super()._observe(step)

    outline = Outline("", data.shape, data.classes, len(data.y_train), len(data.y_test))
    size = c.part("model").cost(c, outline).stack(device == "cuda")
    for first in range(0, members, size):
        with clock.phase("build"):
            ensemble = Timed(c, data, range(members)[first : first + size], device)
        with clock.phase("train"):
            for _ in ensemble:
                pass
        with clock.phase("record"):
            rows = ensemble.results().members
        if reasons := [row["reason"] for row in rows if row["reason"]]:
            raise Error(f"A benchmark's network stopped early, as its {reasons[0]}.")
        del ensemble  # Before the next is built.


def loop(c: Condition, data: Prepared, members: int, device: str, clock: Clock) -> Answers:
    """One network after another, with the data on the device."""
    x, y, *_ = splits = _splits(data, device)
    correct = []
    for member in range(members):
        with clock.phase("build"):
            network = _network(c, data, member, device)
            optimiser = _sgd(network.parameters(), c)
        for _ in range(c.epochs):
            with clock.phase("train"):
                network.train()
                for batch in torch.randperm(len(x), device=device).split(c.batch_size):
                    optimiser.zero_grad()
                    with _autocast(c, x.device):
                        loss = functional.cross_entropy(network(x[batch]), y[batch])
                    loss.backward()
                    optimiser.step()
            with clock.phase("record"):
                correct += _correct(network.eval(), splits, c)
    return correct


def vmap(c: Condition, data: Prepared, members: int, device: str, clock: Clock) -> Answers:
    """All the networks at once, each on its own batches, as in PyTorch's ensembling tutorial."""
    x, y, *_ = splits = _splits(data, device)
    with clock.phase("build"):
        networks: list[nn.Module] = [_network(c, data, m, device) for m in range(members)]
        parameters, _ = torch.func.stack_module_state(networks)
        template = copy.deepcopy(networks[0]).to("meta")
        optimiser = _sgd(parameters.values(), c)
        del networks

    def forward(weights: dict[str, Tensor], rows: Tensor) -> Tensor:
        return torch.func.functional_call(template, weights, (rows,))

    each_its_own = torch.func.vmap(forward, randomness="different")
    shared = torch.func.vmap(forward, in_dims=(0, None))
    correct = []
    for _ in range(c.epochs):
        with clock.phase("train"):
            template.train()
            orders = torch.stack([torch.randperm(len(x), device=device) for _ in range(members)])
            for batch in orders.split(c.batch_size, dim=1):
                optimiser.zero_grad()
                with _autocast(c, x.device):
                    logits = each_its_own(parameters, x[batch]).mT.to(x.dtype)
                (members * functional.cross_entropy(logits, y[batch])).backward()
                optimiser.step()
        with clock.phase("record"):
            template.eval()
            correct += _correct(lambda rows: shared(parameters, rows), splits, c)
    return correct


def _splits(data: Prepared, device: str) -> list[Tensor]:
    arrays = data.x_train, data.y_train, data.x_test, data.y_test
    return [torch.from_numpy(array).to(device) for array in arrays]


def _network(c: Condition, data: Prepared, member: int, device: str) -> nn.Module:
    return c.part("model").build(c, data.shape, data.classes, np.random.default_rng(member), device)


def _autocast(c: Condition, device: torch.device) -> torch.autocast:
    """The peers' one change to PyTorch's defaults, which have TF32 convolutions already."""
    return torch.autocast(device.type, torch.bfloat16, enabled=c.precision == "bfloat16")


def _sgd(parameters: Iterable[Tensor], c: Condition) -> torch.optim.SGD:
    return torch.optim.SGD(parameters, c.lr, momentum=c.momentum, weight_decay=c.weight_decay)


@torch.no_grad()
def _correct(forward: Callable[[Tensor], Tensor], splits: list[Tensor], c: Condition) -> Answers:
    rows = 1000 if c.dense else 500 if splits[0].is_cuda else 100
    with _autocast(c, splits[0].device):
        return [
            (torch.cat([forward(chunk).argmax(-1) for chunk in x.split(rows)], -1) == y).cpu()
            for x, y in (splits[:2], splits[2:])
        ]
