"""Tries a user's network, loss, optimiser and measurements, so that a fault shows early.

The head tries them as it plans, on its own card if it has one. A worker with a card tries them
again, since the head may have none.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from pcbias._base.errors import InputError, first_line
from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.calling import blamed, out_of_memory, seeded, watched
from pcbias._conditions.user_code.code import short_name
from pcbias._data.dataset import Outline, example_shape
from pcbias._data.prepare import Prepared
from pcbias._measurements._declaration import PlannedMeasurement
from pcbias._training.criterion import Criterion
from pcbias._training.device import asks_for_gpu, default_arithmetic, device_for_tryouts
from pcbias._training.ensemble import Ensemble
from pcbias._training.outputs import has_rival_logits, output_rows, sum_to_one
from pcbias._training.steps.autograd import BuiltIn
from pcbias._training.steps.user_module import UserModule

REMEDY = "Mend the network, or resize the images with --image-size."
_PASSED_ON_CARD: set[Hashable] = set()
# Autograd's names for the steps after which probabilities are still probabilities.
_KEEPING = (
    *("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Select", "Slice"),
    *("Clone", "ToCopy", "Alias", "Clamp", "Mean"),
)


@contextlib.contextmanager
def on_the_head(name: str, warn: Callable[[str], object]) -> Iterator[str]:
    """Gives the device to try a part on. A part that lacks a card here is left to the workers."""
    device = device_for_tryouts()
    later = "A worker with a GPU will try it before it trains"
    try:
        with watched(name):
            yield device
    except Exception as error:
        if device == "cuda" and out_of_memory(error):
            warn(f"{name} wasn't tried, since this machine's GPU is full. {later}.")
        elif device == "cpu" and asks_for_gpu(error):
            warn(
                f"{first_line(error)} It seems to need a GPU, and this process can use none. "
                f"{later}, and on any other its members will fail."
            )
        else:
            raise
    finally:
        torch.cuda.empty_cache()  # Workers may share the card.


def try_on_card(c: Condition, data: Prepared, measurements: Sequence[PlannedMeasurement]) -> None:
    """Raises if a part that isn't built in fails on this process's card. Each is tried once."""
    outline = Outline("", data.shape, data.classes, len(data.y_train), len(data.y_test))
    doubtful = tuple(each for each in measurements if each.needs_trying(c))
    key = c.calls("model", "loss", "optimizer"), doubtful, outline, c.precision, c.batch_size == 1
    if key in _PASSED_ON_CARD:
        return
    if not c.part("loss").built_in:
        try_loss(c, outline, "cuda")
    if not c.part("model").built_in:
        try_network(c, outline, data.x_train[np.arange(3) % outline.train], "cuda")
    if not c.part("optimizer").built_in:
        try_optimiser(c, outline, data.x_train[np.arange(3) % outline.train], "cuda")
    if doubtful:
        with seeded(0):
            rehearsal(c, data, doubtful, "cuda")()
    _PASSED_ON_CARD.add(key)


def rehearsal(
    c: Condition, data: Prepared, measurements: Sequence[PlannedMeasurement], device: str
) -> Callable[[], None]:
    """A call of the measurements on one untrained network."""
    with default_arithmetic():  # This puts back the switches that an ensemble sets.
        return Ensemble(c, data, [0], device, measurements).rehearse


def try_loss(c: Condition, data: Outline, device: str) -> None:
    splits = c.rows_seen(data.train), data.test
    Criterion(c).try_out(data.classes, c.dtype, min(c.batch_size, splits[0]), splits, device)


def try_optimiser(c: Condition, data: Outline, rows: np.ndarray, device: str) -> None:
    """Two steps on these rows [3, q], since many optimisers make their state in the first."""
    c = dataclasses.replace(c, precision=c.dtype)  # The head may be unable to take its own.
    x = torch.tensor(rows, dtype=getattr(torch, c.dtype), device=device)
    targets = torch.eye(data.classes).to(x)[:, torch.arange(len(x)) % data.classes]
    with seeded(0):
        rng, model = np.random.default_rng(0), c.part("model")
        network = model.build(c, data.shape, data.classes, rng, device)
        learner = BuiltIn(network, c, x.shape[1]) if model.layers else UserModule(network, c)
        for _ in range(2):
            learner.step(x[None], targets[None], c.lr)


def try_network(
    condition: Condition, data: Outline, rows: np.ndarray, device: str = "cpu"
) -> list[str]:
    """Raises if the network can't train on these rows [3, q], and returns any warnings."""
    name = short_name(condition.model)
    x = torch.tensor(rows, dtype=getattr(torch, condition.dtype), device=device)
    with seeded(0):
        network, other = (
            condition.part("model").build(
                condition, data.shape, data.classes, np.random.default_rng(i), device
            )
            for i in (0, 1)
        )
        alike = all(map(torch.equal, network.parameters(), other.parameters()))
        tryout = _Tryout(network, condition, data)
        several = 3 if data.classes == 2 else 2  # So that logits can't pass for their transpose.
        shape = list(example_shape(data.shape))
        for mode in ("train", "eval"):
            with blamed(
                f"In {mode} mode, on examples of shape {shape}, the network {name}", REMEDY
            ):
                tryout.call(mode == "train", x[:several])
        if condition.batch_size == 1:
            remedy = "Mend the network, or raise batch_size."
            with blamed(f"On a batch of one example, the network {name}", remedy):
                tryout.call(True, x[:1])
    warnings = {
        f"Every member of {name} starts from the same weights, which raises its LOC.": alike,
        f"The network {name} returns several tensors that could be its logits, and the first is "
        'used. To choose, return a dict with the key "logits".': tryout.ambiguous,
    }
    return [text for text, applies in warnings.items() if applies]


@dataclasses.dataclass
class _Tryout:
    network: nn.Module
    condition: Condition
    data: Outline
    ambiguous: bool = False
    log_odds: bool = False  # Whether train mode gave a single logit for two classes.

    def call(self, training: bool, x: Tensor) -> None:
        """As a run calls it: with gradients in train mode, and without them in eval mode."""
        with torch.set_grad_enabled(training):
            output = self.network.train(training)(x.clone())
            rows = output_rows(output, len(x))
            self._check_form(rows, output)
            if training:
                self._differentiate(rows)
        # The squared loss compares outputs with one-hot labels, so probabilities suit it.
        if not self.condition.part("loss").quadratic and self._are_probabilities(rows, x):
            raise InputError(
                "It returns probabilities, and the loss would take them for logits. "
                "Leave out its last softmax or sigmoid."
            )
        self.ambiguous |= has_rival_logits(output)

    def _check_form(self, rows: Tensor, output: object) -> None:
        examples, classes = len(rows), self.data.classes
        if not rows.is_floating_point():
            raise InputError(f"It must give logits, and it gives values of type {rows.dtype}.")
        if self.network.training and not self.condition.part("loss").quadratic:
            self.log_odds = (rows.shape[1], classes) == (1, 2)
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
