"""Builds a user's network on the head and tries it, so that a fault shows before a sweep starts."""

import contextlib
import dataclasses
import math

import numpy as np
import torch
from torch import Tensor, nn

from pcbias._base.errors import InputError
from pcbias._data.dataset import Outline
from pcbias._families.user.networks import REMEDY, build
from pcbias._spec.settings import Condition
from pcbias._spec.user_code.calling import blamed, seeded
from pcbias._spec.user_code.code import short_name
from pcbias._spec.user_code.watch import watched
from pcbias._training.outputs import has_rival_logits, output_rows, sum_to_one
from pcbias._training.steps.user_module import allow_lone_examples

# Autograd's names for the steps after which probabilities are still probabilities.
_KEEPING = (
    *("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice"),
    *("Clone", "ToCopy", "Alias", "Clamp", "Mean"),
)


def try_out(condition: Condition, data: Outline) -> list[str]:
    """Raises if the network can't be trained, and returns any warnings."""
    name = short_name(condition.model)
    with watched(f"The network {name}"), seeded(0):
        network, other = (
            build(condition, data.shape, data.classes, np.random.default_rng(i)) for i in (0, 1)
        )
        alike = all(map(torch.equal, network.parameters(), other.parameters()))
        allow_lone_examples(network)
        tryout = _Tryout(network, condition, data)
        several = 3 if data.classes == 2 else 2  # So that logits can't pass for their transpose.
        for training in (True, False):
            with blamed(f"In {'train' if training else 'eval'} mode, the network {name}", REMEDY):
                tryout.call(training, several)
        if has_lone_batch(condition, data):
            remedy = "Mend the network, or choose a batch_size that leaves no example alone."
            with blamed(f"On a last batch of one example, the network {name}", remedy):
                tryout.call(True, 1)
    warnings = {
        f"Every member of {name} starts from the same weights, which raises its LOC.": alike,
        f"The network {name} returns several tensors that could be its logits, and the first is "
        'used. To choose, return a dict with the key "logits".': tryout.ambiguous,
    }
    return [text for text, applies in warnings.items() if applies]


def has_lone_batch(condition: Condition, data: Outline) -> bool:
    return (condition.rows_seen(data.train) - 1) % condition.batch_size == 0


@dataclasses.dataclass
class _Tryout:
    network: nn.Module
    condition: Condition
    data: Outline
    ambiguous: bool = False
    log_odds: bool = False  # Whether train mode gave a single logit for two classes.

    def call(self, training: bool, examples: int) -> None:
        """As a run calls it: with gradients in train mode, and without them in eval mode."""
        dtype = getattr(torch, self.condition.dtype)
        x = torch.randn(examples, math.prod(self.data.shape), dtype=dtype)
        with torch.set_grad_enabled(training):
            output = self.network.train(training)(x.clone())
            rows = output_rows(output, examples)
            self._check_form(rows, output)
            if training:
                self._differentiate(rows)
        # The squared loss compares outputs with one-hot labels, so probabilities suit it.
        if self.condition.loss != "squared" and self._are_probabilities(rows, x):
            raise InputError(
                "It returns probabilities, and cross-entropy would take them for logits. "
                "Leave out its last softmax or sigmoid."
            )
        self.ambiguous |= has_rival_logits(output)

    def _check_form(self, rows: Tensor, output: object) -> None:
        examples, classes = len(rows), self.data.classes
        if not rows.is_floating_point():
            raise InputError(f"It must give logits, and it gives values of type {rows.dtype}.")
        if self.network.training:
            self.log_odds = (rows.shape[1], classes) == (1, 2) and self.condition.loss != "squared"
        if rows.shape[1] != (wanted := 1 if self.log_odds else classes):
            order = " In a tuple, they come first." if type(output) in (tuple, list) else ""
            raise InputError(
                f"It must give logits [{examples}, {wanted}] for {examples} examples of {classes} "
                f"classes, and not {list(rows.shape)}.{order}"
            )

    def _differentiate(self, rows: Tensor) -> None:
        if not rows.requires_grad:
            raise InputError("It has no parameter that requires a gradient, or detaches them all.")
        trained = [p for p in self.network.parameters() if p.requires_grad]
        torch.autograd.grad(rows.sum(), trained, allow_unused=True)

    def _are_probabilities(self, rows: Tensor, x: Tensor) -> bool:
        """An untrained network's logits may lie in [0, 1] too, so ask autograd what made them."""
        if rows.min() < 0 or rows.max() > 1:
            return False
        step = None
        with contextlib.suppress(RuntimeError), torch.enable_grad():  # Eval mode may forbid it.
            step = output_rows(self.network(x.clone()), len(x)).grad_fn
        while step and step.name().startswith(_KEEPING):
            step = step.next_functions[0][0]
        if step and step.name().startswith(("Sigmoid", "Softmax")):
            return True
        # A last layer that starts as the classes' shares gives every example the same outputs.
        return sum_to_one(rows) and not bool((rows == rows[0]).all())
