"""Autograd on one network: the step for whatever no faster one can take."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.calling import seed_python_and_numpy, seeded
from pcbias._training.criterion import Criterion
from pcbias._training.device import autocast, layout
from pcbias._training.optimisers import Rate, Updater
from pcbias._training.steps.conv_linear import Linearised
from pcbias._training.steps.elu import Elu
from pcbias._training.steps.learner import Learner
from pcbias._training.steps.torch_updater import TorchUpdater

# Rows evaluated at once: few enough for a CPU's cache, and on a GPU enough to repay a launch.
_EVAL_ROWS = {"cpu": 100, "cuda": 500}


class Autograd(Learner):
    """Any module from rows [n, q] to logits [n, K]."""

    def __init__(self, network: nn.Sequential, condition: Condition) -> None:
        self._network, self._condition = network, condition
        self._criterion = Criterion(condition)
        self._optimiser = _updater(network, condition)

    def step(self, x: Tensor, targets: Tensor, lr: Rate) -> None:
        def loss() -> Tensor:
            logits = self._forward(self._network.train(), x[0]).T[None]
            return self._criterion.total(logits, targets)

        self._optimiser.descend(loss, lr)

    def seed(self, seeds: Iterable[int]) -> None:
        (seed,) = seeds
        super().seed([seed])
        if self._condition.trains_alone:
            torch.manual_seed(seed)
            seed_python_and_numpy(seed)

    def state(self) -> Any:
        return [super().state(), self._optimiser.memory()]

    def restore(self, state: Any) -> None:
        super().restore(state[0])
        self._optimiser.remember(state[1])

    def logits(self, x: Tensor) -> Tensor:
        return self._evaluate(self._network, x).T[None]

    def jacobian(self, x: Tensor) -> Tensor:
        """A backward pass for each class. It is NaN if no gradient reaches the inputs."""
        # The network may draw at random, and training must go on as if it hadn't.
        with seeded(0), torch.enable_grad():
            x = x.detach().requires_grad_()
            totals = self._forward(self._network.eval(), x).sum(0)
            rows = x.new_full((len(totals), x.shape[1]), torch.nan)
            for k, total in enumerate(totals) if totals.requires_grad else ():
                (found,) = torch.autograd.grad(total, x, retain_graph=True, allow_unused=True)
                rows[k] = rows[k] if found is None else found.mean(0)
        return rows[None]

    def tensors(self) -> list[Tensor]:
        frozen = (p for p in self._network.parameters() if not p.requires_grad)
        return [*self._optimiser.state, *self._network.buffers(), *frozen]

    def _forward(self, network: nn.Module, x: Tensor) -> Tensor:
        with autocast(self._condition, x.device):
            return self._rows(network, x).to(x.dtype)

    def _rows(self, network: nn.Module, x: Tensor) -> Tensor:
        return network(x)

    @torch.no_grad()
    def _evaluate(self, network: nn.Module, x: Tensor) -> Tensor:
        network.eval()
        return torch.cat([self._forward(network, rows) for rows in in_parts(x)])


def _updater(network: nn.Sequential, condition: Condition) -> Updater | TorchUpdater:
    trained = [p for p in network.parameters() if p.requires_grad]
    if condition.part("optimizer").needs_network and trained:
        return TorchUpdater(on_examples(network), condition)
    kernels, others = [p for p in trained if p.ndim > 1], [p for p in trained if p.ndim <= 1]
    return Updater(kernels, others, condition)


def on_examples(network: nn.Sequential) -> nn.Module:
    """The same layers, taking examples in their own shape. A user's module comes back as it was."""
    first, *rest = network
    layers = rest if isinstance(first, nn.Unflatten | nn.Identity) else [nn.Flatten(), *network]
    return layers[0] if len(layers) == 1 else nn.Sequential(*layers)


def in_parts(x: Tensor) -> tuple[Tensor, ...]:
    """Even parts, since batch norm without running statistics can't take a last row alone."""
    return x.tensor_split(-(-len(x) // _EVAL_ROWS.get(x.device.type, len(x))))


class BuiltIn(Autograd):
    """A built-in network, which is a chain of layers that we know."""

    def __init__(self, network: nn.Sequential, condition: Condition, inputs: int) -> None:
        device = next(network.parameters()).device
        self.generators = [torch.Generator("cuda" if device.type == "cuda" else "cpu")]
        layers = (
            Dropout(layer.p, self.generators[0]) if isinstance(layer, nn.Dropout) else layer
            for layer in network
        )
        network = nn.Sequential(*layers)
        # Other people's optimisers flatten gradients and hook layers, so they get the plain ones.
        if not condition.part("optimizer").needs_network:
            network = with_faster_layers(network, layout(condition, device))
        super().__init__(network, condition)
        if condition.part("model").compact:
            self._map = Linearised(self._network, inputs)

    def logits(self, x: Tensor) -> Tensor:
        return self._map.logits(x) if self._condition.linear else super().logits(x)

    def features(self, x: Tensor) -> Tensor:
        return self._evaluate(self._network[:-1], x)[None]

    def compact(self) -> Tensor:
        return self._map.compact()

    def layers(self) -> list[Tensor]:
        dense = (layer for layer in self._network if isinstance(layer, nn.Linear))
        return [layer.weight.detach()[None] for layer in dense]


class Dropout(nn.Dropout):
    """nn.Dropout with a generator of its own, and masks that don't depend on the layout."""

    def __init__(self, p: float, generator: torch.Generator) -> None:
        super().__init__(p)
        self._generator = generator

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return input
        kept = input.new_empty(input.shape, dtype=torch.bool)
        kept.bernoulli_(1 - self.p, generator=self._generator)
        return input * torch.empty_like(input).copy_(kept).div_(1 - self.p)


def with_faster_layers(network: nn.Sequential, layout: torch.memory_format) -> nn.Sequential:
    """The same function of the same parameters."""
    layers: list[nn.Module] = []
    for layer in network:
        if isinstance(layer, nn.MaxPool2d) and isinstance(layers[-1], nn.ELU | nn.ReLU):
            # An activation commutes with max pooling, and after it has a quarter of the values.
            layers.insert(-1, layer)
        elif isinstance(layer, nn.ELU | nn.ReLU):
            layers.append((Elu if isinstance(layer, nn.ELU) else nn.ReLU)(inplace=True))
        else:
            layers.append(layer)
    return nn.Sequential(*layers).to(memory_format=layout)
