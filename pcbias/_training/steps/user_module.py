"""Autograd on a user's own network, of which nothing can be assumed."""

import contextlib
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from pcbias._base.errors import InputError
from pcbias._conditions.settings import Condition
from pcbias._conditions.user_code.calling import blamed, seed_python_and_numpy
from pcbias._conditions.user_code.code import short_name
from pcbias._training.network_state import NetworkState
from pcbias._training.outputs import by_class, output_rows
from pcbias._training.steps.autograd import Autograd, in_parts


class UserModule(Autograd):
    replayable = False  # Its forward pass may branch in Python.

    def __init__(self, network: nn.Sequential, condition: Condition) -> None:
        super().__init__(network, condition)
        self._name = f"The network {short_name(condition.model)}"
        if not self._optimiser.parameters:
            raise InputError(f"{self._name} has no parameter that requires a gradient.")
        self._state = NetworkState(network)

    def seed(self, seeds: Iterable[int]) -> None:
        (seed,) = seeds
        torch.manual_seed(seed)
        seed_python_and_numpy(seed)

    def jacobian(self, x: Tensor) -> Tensor:
        try:
            return super().jacobian(x)
        except InputError:  # It may hand its input to numpy, which a gradient forbids.
            return x.new_full((1, self.logits(x).shape[1], x.shape[1]), torch.nan)

    def flush(self) -> list[Tensor]:
        return self._optimiser.state  # `NetworkState` has the rest, and `forward` may add to it.

    def state(self) -> Any:
        return [super().state(), self._state.save()]

    def restore(self, state: Any) -> None:
        super().restore(state[0])
        self._state.restore(state[1])

    @torch.no_grad()
    def features(self, x: Tensor) -> Tensor:
        """The input of the last nn.Linear that the network calls."""
        seen: list[Tensor] = []

        def last_input(rows: Tensor) -> Tensor:
            seen.clear()
            self._forward(self._network, rows)
            if not seen or (len(rows) > 1 and len(seen[-1]) != len(rows)):
                raise InputError(
                    f"{self._name} calls no nn.Linear with a row for each example, and the "
                    "measurement penultimate reads the last one's input. Leave it out of `measure`."
                )
            return seen[-1].reshape(len(rows), -1).to(x.dtype)

        self._network.eval()
        linear = (layer for layer in self._network.modules() if isinstance(layer, nn.Linear))
        with contextlib.ExitStack() as hooks:
            for layer in linear:
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, a: seen.extend(a)))
            return torch.cat([last_input(rows) for rows in in_parts(x)])[None]

    def _rows(self, network: nn.Module, x: Tensor) -> Tensor:
        with blamed(self._name):
            output = network(x.clone())  # It may change its input in place.
            return by_class(output_rows(output, len(x)))
