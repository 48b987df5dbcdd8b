"""Applies a condition's loss to a stack of members, and differentiates it in the logits.

Every step needs only that gradient, so any loss can train stacked and by the class-space step.
Shapes: M members, K classes, B examples.
"""

import contextlib
import warnings

import torch
from torch import Tensor

from pcbias._base.errors import InputError
from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.calling import blamed, out_of_memory, seeded
from pcbias._conditions.user_code.fingerprint import Fingerprint

_FEWEST_MAPPED = 4  # Members. Fewer are quicker one by one than under `vmap`.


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
        if self._mappable and len(logits) >= _FEWEST_MAPPED:
            try:
                with warnings.catch_warnings(action="ignore"):  # Of operators that it loops over.
                    return torch.vmap(self._of_one)(logits.mT, labels)
            except Exception as error:  # It may branch on values. A real fault comes again below.
                if out_of_memory(error):
                    raise
                self._mappable = False
        with blamed(self._name):
            return torch.stack(list(map(self._of_one, logits.mT.unbind(), labels.unbind())))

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

    def try_out(self, classes: int, dtype: str) -> None:
        """Raises if it can't train, or if its results would depend on the block of members."""
        logits = (
            torch.linspace(-1, 1, 5 * classes, dtype=getattr(torch, dtype))
            .sin()
            .view(1, classes, 5)
        )
        labels = torch.arange(5)[None] % classes
        targets = torch.zeros_like(logits).scatter_(1, labels[:, None], 1)
        before, found = self._memory(), []
        for seed in (0, 1):
            with seeded(seed), torch.no_grad():
                found.append(
                    torch.cat([self.each(logits, labels), *self.gradient(logits, targets)])
                )
        if not found[0].isfinite().all():
            raise InputError(
                f"{self._name} gives a value or a gradient that isn't finite, on logits between "
                "-1 and 1. It is given logits, and not probabilities."
            )
        if not torch.equal(*found) or self._memory() != before:
            raise InputError(
                f"{self._name} draws at random, or keeps something from one call to the next. "
                "Members share it, so let it depend on its arguments alone."
            )

    def _memory(self) -> str | None:
        """A hash of the function and of all that it can reach."""
        with contextlib.suppress(InputError):  # It has made something that can't be hashed.
            return Fingerprint(self._name, self._function).digest
        return None

    def _of_one(self, logits: Tensor, labels: Tensor) -> Tensor:
        # Copies, since it may work in place.
        found = self._function(logits.clone(memory_format=torch.contiguous_format), labels.clone())
        if not isinstance(found, Tensor) or found.shape != labels.shape:
            given = list(found.shape) if isinstance(found, Tensor) else f"a {type(found).__name__}"
            raise InputError(
                f"it must return a loss for each of {len(labels)} examples, and it returns {given}. "
                'Leave out the mean, as torch\'s losses do with reduction="none"'
            )
        return found.to(logits.dtype)
