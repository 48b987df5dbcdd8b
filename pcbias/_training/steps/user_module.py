"""Autograd on a user's own network, and what a checkpoint holds of it.

A checkpoint holds the modules' tensors: the `state_dict`, non-persistent buffers, and tensor
attributes such as the one that `weight_norm` recomputes. `forward` could also change a counter, a
generator or a global. Saving those would take pickle, and opening a checkpoint must run no code. So
all else that the network can reach is hashed when it is built, and if a hash has changed, the
member gets no checkpoint.
"""

import contextlib
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn

from pcbias._base.errors import InputError, Unsaveable
from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.calling import blamed
from pcbias._conditions.user_code.code import short_name
from pcbias._training.outputs import by_class, output_rows
from pcbias._training.steps.autograd import Autograd, in_parts
from pcbias._training.steps.state_hasher import StateHasher


class UserModule(Autograd):
    def __init__(self, network: nn.Sequential, condition: Condition) -> None:
        super().__init__(network, condition)
        self._name = f"The network {short_name(condition.model)}"
        if not self._optimiser.parameters:
            raise InputError(f"{self._name} has no parameter that requires a gradient.")
        self._as_built: dict[tuple[str, str], str] = {}
        with contextlib.suppress(Unsaveable):  # It can still train, and `state` will say why not.
            self._as_built = self._unsaved_state()

    def jacobian(self, x: Tensor) -> Tensor:
        try:
            return super().jacobian(x)
        except InputError:  # It may hand its input to numpy, which a gradient forbids.
            return x.new_full((1, self.logits(x).shape[1], x.shape[1]), torch.nan)

    def tensors(self) -> list[Tensor]:
        return self._optimiser.state  # `state` saves the other tensors by name.

    def state(self) -> Any:
        """Raises `Unsaveable` if training has changed anything that this leaves out."""
        now = self._unsaved_state()
        for key in self._as_built | now:
            if self._as_built.get(key) != now.get(key):
                raise self._unsaveable(f"training changes something in {key[1]}")
        return [super().state(), {name: t.detach() for name, t in self._untrained().items()}]

    def restore(self, state: Any) -> None:
        super().restore(state[0])
        tensors = self._untrained()
        if tensors.keys() != state[1].keys():
            raise ValueError("the network has other buffers")
        for name, saved in state[1].items():
            tensor = tensors[name]
            # Its shape or dtype may have changed. One that is the same keeps its memory and views.
            if tensor.dtype != saved.dtype or not torch.equal(tensor.cpu(), saved):
                tensor.data = saved.to(tensor.device)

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

    def _untrained(self) -> dict[str, Tensor]:
        """The modules' tensors that a checkpoint holds besides the optimiser's, by name.

        Those that share memory are left out, since they would be restored as separate copies.
        """
        held = {
            id(value): (f"{path}.{name}", value)
            for path, module in self._network.named_modules()
            for group in (module._parameters, module._buffers, vars(module))
            for name, value in group.items()
            if type(value) in (Tensor, nn.Parameter) and value.layout == torch.strided
        }
        memory = {key: t.untyped_storage().data_ptr() or key for key, (_, t) in held.items()}
        users, trained = Counter(memory.values()), set(map(id, self._optimiser.parameters))
        return dict(v for key, v in held.items() if users[memory[key]] == 1 and key not in trained)

    def _unsaved_state(self) -> dict[tuple[str, str], str]:
        """A hash of each module's code and of each attribute, by the module's path and a name."""
        modules = dict(self._network.named_modules())
        stand_ins: dict[int, object] = {id(module): path for path, module in modules.items()}
        stand_ins |= {id(p): (i, p.requires_grad) for i, p in enumerate(self._optimiser.parameters)}
        stand_ins |= {id(tensor): name for name, tensor in self._untrained().items()}
        hasher, found = StateHasher(stand_ins), {}
        for path, module in modules.items():
            kind = type(module).__name__
            values = {f"{kind}.{name}": value for name, value in vars(module).items()}
            values[f"the class {kind} or its globals"] = type(module)
            for name, value in values.items():
                try:
                    found[path, name] = hasher.hash(value)
                except Exception as error:  # As for a generator, an open file or TorchScript.
                    raise self._unsaveable(f"pcbias can't tell if {name} changes") from error
        return found

    def _unsaveable(self, cause: str) -> Unsaveable:
        return Unsaveable(
            f"{self._name} gets no checkpoints, since {cause}. An interrupted member will start "
            "again. To get them, keep whatever changes in a buffer (`register_buffer`)."
        )
