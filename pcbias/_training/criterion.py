"""Applies a condition's loss to a stack of members, and differentiates it in the logits.

Every step needs only that gradient, so any loss can train stacked and by the class-space step.
Shapes: M members, K classes, B examples.
"""

import random
import warnings
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from pcbias._base.errors import InputError
from pcbias._base.words import count
from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.calling import blamed, out_of_memory, seeded
from pcbias._conditions.user_code.fingerprint import Fingerprint

_FEWEST_MAPPED = 4  # Members. Fewer are quicker one by one than under `vmap`.
_MOST_TRIED = 4096  # Rows.


class Criterion:
    def __init__(self, condition: Condition) -> None:
        (call,) = condition.calls("loss")
        self._function, self._name = call.load(), f"The loss {call}"
        self._closed_form, self._softmax = call.part.closed_form, call.part.softmax
        self._mappable = True

    def each(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Every example's loss [M, B], from logits [M, K, B] and labels [M, B].

        A loss that we know nothing of sees one member at a time, so it can't mix their batches.
        """
        if self._closed_form:
            return self._function(logits, labels)
        # The function never sees a diverged member's NaNs, which this term puts back. It also
        # gives a gradient of zero where the function ignores a batch.
        return self._by_member(logits.nan_to_num(0, 0, 0).mT, labels) + (0 * logits).sum(1)

    def mean(self, logits: Tensor, labels: Tensor, seen: Tensor | None) -> Tensor:
        """Each member's mean loss [M] on a split, or on the rows of it that are `seen` [M, n]."""
        with torch.no_grad():
            if seen is None:
                return self.each(logits, labels.expand(len(logits), -1)).mean(1)
            own = zip(logits, seen, strict=True)
            return torch.stack([self.each(z[None, :, s], labels[None, s]).mean() for z, s in own])

    def gradient(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Of each member's mean loss, in its logits [M, K, B]. The targets are one-hot."""
        if self._closed_form:
            outputs = logits.softmax(1) if self._softmax else logits
            return (outputs - targets).div_(logits.shape[2])
        with torch.enable_grad(), torch.autocast(logits.device.type, enabled=False):
            logits = logits.detach().requires_grad_()
            total = self.total(logits, targets)
            with blamed(self._name):
                return torch.autograd.grad(total, logits)[0].contiguous()

    def total(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The sum over members of their mean losses."""
        return self.each(logits, targets.max(1).indices).sum() / logits.shape[2]

    def try_out(
        self, classes: int, dtype: str, batch: int, splits: Iterable[int], device: str
    ) -> None:
        """Raises if it can't train, or if a member's results would depend on the other members.

        It is tried on a batch, and on as many rows as each split has.
        """
        moves = False
        for rows in dict.fromkeys(min(size, _MOST_TRIED) for size in (batch, *splits) if size):
            with blamed(f"{self._name}, on {count(rows, 'example')},"):
                moves |= self._try_on(rows, classes, getattr(torch, dtype), device)
        if not moves:
            raise InputError(f"{self._name} has no gradient in the logits, so it can't train.")

    def _try_on(self, rows: int, classes: int, dtype: torch.dtype, device: str) -> bool:
        """Returns whether it has a gradient."""
        generator = torch.Generator().manual_seed(0)
        logits = 2 * torch.rand(rows, classes, generator=generator, dtype=dtype).to(device) - 1
        labels = torch.arange(rows, device=device) % classes

        def value_and_gradient() -> Tensor:
            own = logits.clone().requires_grad_()
            with torch.enable_grad():
                found = self._of_one(own, labels)
                (gradient,) = torch.autograd.grad(found.sum() + 0 * own.sum(), own)
            with torch.no_grad():
                self._of_one(own, labels)  # As when it is recorded.
            return torch.cat([found.detach()[:, None], gradient], 1)

        with seeded(0):
            first = value_and_gradient()  # It may fill a cache.
            before = self._memory()
            second = value_and_gradient()
            changed = self._memory() != before
        if not first.isfinite().all():
            raise InputError(
                "it gives a value or a gradient that isn't finite, on logits between -1 and 1. "
                "It is given logits, and not probabilities"
            )
        rounding = 0 if device == "cpu" else 1e-5  # A GPU may sum in another order each time.
        if changed or not torch.allclose(first, second, rounding, rounding):
            raise InputError(
                "it draws at random, or keeps something from one call to the next. Members that "
                "train together share it, so let it depend on its arguments alone"
            )
        return bool(first[:, 1:].any())

    def _by_member(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self._mappable and len(logits) >= _FEWEST_MAPPED:
            try:
                with warnings.catch_warnings(action="ignore"):  # Of operators that it loops over.
                    return torch.vmap(self._of_one)(logits, labels)
            except Exception as error:  # It may branch on values. A real fault comes again below.
                if out_of_memory(error):
                    raise
                self._mappable = False
        with blamed(self._name):
            return torch.stack(list(map(self._of_one, logits.unbind(), labels.unbind())))

    def _memory(self) -> object:
        """The global generators' states, and a hash of all that the function can reach."""
        states = random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()
        generators = repr(states)
        try:
            return generators, Fingerprint(self._name, self._function).digest
        except InputError:  # It has made something that can't be hashed.
            return generators

    def _of_one(self, logits: Tensor, labels: Tensor) -> Tensor:
        # Copies, since it may work in place.
        found = self._function(logits.clone(memory_format=torch.contiguous_format), labels.clone())
        if not isinstance(found, Tensor) or found.shape != labels.shape:
            shape = list(found.shape) if isinstance(found, Tensor) else None
            remedy = (
                "Sum over the classes, or drop the extra axis"
                if shape and len(shape) > 1
                else 'Leave out any mean or squeeze, and give torch\'s losses reduction="none"'
            )
            raise InputError(
                f"it must return a loss for each example, as a tensor [{len(labels)}], and it "
                f"returns {f'a {type(found).__name__}' if shape is None else shape}. {remedy}"
            )
        return found.to(logits.dtype)
