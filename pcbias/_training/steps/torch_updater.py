"""Steps the `torch.optim` objects that a part has made, and saves and restores what they remember.

A checkpoint holds each one's `state` and the options of its `param_groups`. `load_state_dict` isn't
used, since it casts every tensor to its parameter's type. Whatever else an optimiser can reach is
hashed when it is made, and if that changes, the member gets no checkpoint.
"""

import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils._pytree import tree_leaves, tree_map_only

from pcbias._base.errors import InputError, Unsaveable
from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.calling import blamed, out_of_memory
from pcbias._training.optimisers import Rate
from pcbias._training.steps.state_hasher import StateHasher


class TorchUpdater:
    def __init__(self, network: nn.Module, c: Condition) -> None:
        """`network` is as users know it, and not wrapped to take flat rows."""
        (call,) = c.calls("optimizer")
        self._network, self._name, self._lr = network, f"The optimiser {call}", c.lr
        self._scheduled, self._diverged = not c.constant_lr, False
        # A user's function isn't told of the weight decay, so that is a penalty in its loss.
        self._penalty = 0.0 if call.part.decays else c.weight_decay
        with blamed(self._name):
            made = call.load()(network, c.lr, *[c.weight_decay] * call.part.decays)
            self._stepped = list(made) if isinstance(made, list | tuple) else [made]
            self.parameters: list[Tensor] = [p for p in network.parameters() if p.requires_grad]
            self._check(made)
        self._all = list(_with_inner(self._stepped))
        self._groups = [group for each in self._stepped for group in each.param_groups]
        self._rates = [group.get("lr") for group in self._groups]
        self._is_users, self._as_built = call.is_users, dict[tuple[int, str], str]()
        with contextlib.suppress(Unsaveable):  # It can still train, and `memory` will say why not.
            self._as_built = self._unsaved_state()

    @property
    def state(self) -> list[Tensor]:
        return self.parameters

    def descend(self, loss: Callable[[], Tensor], lr: Rate) -> None:
        """The first optimiser may call its closure many times. The others use its last gradient."""
        if self._diverged:
            return
        for group, rate in zip(self._groups, self._rates, strict=True) if self._scheduled else ():
            group["lr"] = rate * (lr / self._lr)
        losses: list[Tensor] = []

        @torch.enable_grad()
        def closure() -> Tensor:
            self._clear_gradients()
            value = loss()
            if self._penalty:
                size = sum(p.square().sum() for p in self.parameters if p.ndim > 1)
                value = value + self._penalty / 2 * size
            value.backward()
            losses[:] = [value.detach()]
            return losses[0]

        self._clear_gradients()
        with blamed(self._name), self._allowing_divergence(losses):
            first, *rest = self._stepped
            first.step(closure)
            if not losses:
                raise InputError(
                    "its `step` never called the closure, so there was no gradient. Start it with "
                    "`loss = closure()`"
                )
            for each in rest:
                each.step(lambda: losses[0])

    def memory(self) -> list[Any]:
        """Raises `Unsaveable` if training has changed anything that this leaves out."""
        now, before = self._unsaved_state(), self._as_built
        for key in (key for key in before | now if before.get(key) != now.get(key)):
            raise self._unsaveable(f"training changes {key[1]}")
        found = [self._diverged, [_memory_of(each) for each in self._all]]
        weights = {p.untyped_storage().data_ptr() for p in self.parameters if p.numel()}
        kept = (t for t in tree_leaves(found) if isinstance(t, Tensor) and not t.is_sparse)
        if any(tensor.untyped_storage().data_ptr() in weights for tensor in kept):
            raise self._unsaveable("its state shares memory with the weights")
        try:
            torch.save(found, buffer := io.BytesIO())
            torch.load(io.BytesIO(buffer.getvalue()), "cpu", weights_only=True)
        except Exception as error:
            if out_of_memory(error):
                raise
            raise self._unsaveable("its state holds more than tensors and plain values") from error
        return found

    def remember(self, memory: list[Any]) -> None:
        def placed(tensor: Tensor) -> Tensor:
            """torch keeps its counts of steps on the CPU, where a card's tensors can use them."""
            return tensor.to(self.parameters[0].device) if tensor.ndim else tensor

        self._diverged, saved = tree_map_only(Tensor, placed, memory)
        for each, (groups, by_weight, others) in zip(self._all, saved, strict=True):
            weights = _weights_of(each)
            for group, options in zip(each.param_groups, groups, strict=True):
                group.update(options)
            each.state.clear()
            each.state.update({weights[place]: own for place, own in by_weight.items()} | others)

    def _check(self, made: object) -> None:
        if not self._stepped or not all(isinstance(each, Optimizer) for each in self._stepped):
            raise InputError(
                "it must return a torch.optim.Optimizer, or a list of them, and not a "
                f"{type(made).__name__}"
            )
        ours = {p.untyped_storage().data_ptr() for p in self.parameters}
        theirs = (p for each in self._stepped for p in _weights_of(each))
        if not any(p.untyped_storage().data_ptr() in ours for p in theirs):
            raise InputError("it has none of the network's weights. Give it network.parameters()")
        groups = (group for each in self._stepped for group in each.param_groups)
        if self._scheduled and any(group.get("lr") is None for group in groups):
            raise InputError("a schedule or a warm-up sets `lr` in its param_groups, which lack it")

    def _clear_gradients(self) -> None:
        for weight in (*self.parameters, *(p for group in self._groups for p in group["params"])):
            weight.grad = None

    @contextlib.contextmanager
    def _allowing_divergence(self, losses: Sequence[Tensor]) -> Iterator[None]:
        """A decomposition raises on NaN. Such a member has diverged, which is a result."""
        try:
            yield
        except Exception as error:
            values = *losses, *self.parameters, *(p.grad for p in self.parameters)
            if out_of_memory(error) or all(t is None or t.isfinite().all() for t in values):
                raise
            self._diverged = True
            for weight in self.parameters:
                weight.detach().fill_(torch.nan)

    def _unsaved_state(self) -> dict[tuple[int, str], str]:
        """A hash of each attribute, class and hook. torch's own classes keep all in `state`."""
        if not self._is_users:
            return {}
        modules, weights = list(self._network.modules()), list(self._network.parameters())
        groups = [group for each in self._all for group in each.param_groups]
        saved = [part for each in self._all for part in (each, each.state, each.param_groups)]
        hasher = StateHasher(
            {id(v): i for i, v in enumerate([*modules, *weights, *groups, *saved])}
        )
        hooks = [own for each in modules for key, own in vars(each).items() if "hooks" in key]
        values: dict[tuple[int, str], object] = {(0, "what its hooks on the network keep"): hooks}
        for i, each in enumerate(self._all):
            kind, torchs = type(each).__name__, type(each).__module__.startswith("torch.")
            own = {k: v for k, v in vars(each).items() if not torchs or k.endswith("_hooks")}
            values |= {(i, f"{kind}.{key}"): value for key, value in own.items()}
            values[i, f"the class {kind} or its globals"] = type(each)
        try:
            return {key: hasher.hash(value) for key, value in values.items()}
        except Exception as error:
            raise self._unsaveable("pcbias can't tell if its attributes change") from error

    def _unsaveable(self, cause: str) -> Unsaveable:
        return Unsaveable(
            f"{self._name} gets no checkpoints, since {cause}. An interrupted "
            "member will start again. To get them, keep whatever changes in `self.state`, as "
            "tensors and numbers of its own."
        )


def _with_inner(optimisers: Sequence[Optimizer]) -> Iterator[Optimizer]:
    """A wrapper, such as SAM, holds the optimiser that takes its steps."""
    found = list(optimisers)
    for each in found:
        yield each
        found += [v for v in vars(each).values() if isinstance(v, Optimizer) and v not in found]


def _weights_of(optimiser: Optimizer) -> list[Tensor]:
    return [p for group in optimiser.param_groups for p in group["params"]]


def _memory_of(optimiser: Optimizer) -> list[Any]:
    """Its groups' options, its state by the place of a weight, and any other state by its key."""
    places, state = {id(p): i for i, p in enumerate(_weights_of(optimiser))}, optimiser.state
    return [
        [{k: v for k, v in group.items() if k != "params"} for group in optimiser.param_groups],
        {places[id(key)]: own for key, own in state.items() if id(key) in places},
        {key: own for key, own in state.items() if id(key) not in places},
    ]
