"""The traits of each model: its family, its settings, and what it is trained with by default.

They are plain values, so that a store can be read without torch. `_models` has the code.
"""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pcbias._conditions.rules import Value

if TYPE_CHECKING:
    from pcbias._conditions.settings import Condition

TORCHVISION = "torchvision:"
RECORDED = "recorded:"  # Starts the model of a run that pcbias didn't train.
FULL_BATCH = 10**9
LEARNING_TABLES = ("accessibility", "curves", "predictions")
DEFAULT_EXPERIMENT = "loc"


@dataclass(frozen=True)
class Traits:
    family: str  # Its module in `_models`.
    settings: frozenset[str]  # Those that it takes, besides the data's.
    recipe: Mapping[str, Value] = field(default_factory=dict)  # Defaults of its own.
    classifier: bool = True  # Whether pcbias trains it to give each example a class.
    linear: bool = False
    # Whether it trains on prepared examples. The settings of the data apply only if it does.
    uses_data: Callable[["Condition"], bool] = lambda _: True
    dtype: str | None = None  # If `precision` has no say in it.
    records: tuple[str, ...] = LEARNING_TABLES  # The tables that every member has rows in.
    experiment: str = DEFAULT_EXPERIMENT  # What the report shows, unless a sweep names another.


_TRAINING = frozenset(
    {"loss", "optimizer", "lr", "lr_decay", "lr_decay_every", "momentum", "weight_decay"}
    | {"flip", "crop", "epochs", "precision", "seed"}
    | {"schedule", "warmup", "holdout", "balance", "convergence_every"}
)
_DENSE = Traits("dense", _TRAINING | {"depth", "width", "widths", "bias", "init"})
_CNN = Traits("cnn", _TRAINING | {"filter_scale", "init"})
_USER = Traits("user", _TRAINING)
_RECORDED = Traits("", frozenset({"epochs"}), classifier=False, uses_data=lambda _: False)

MODELS = {
    "linear": dataclasses.replace(_DENSE, linear=True),
    "mlp": _DENSE,
    "stvgg": dataclasses.replace(
        _CNN, recipe={"lr": 0.035, "lr_decay": 1.8, "lr_decay_every": 600, "weight_decay": 0.01}
    ),
    "linear-stvgg": dataclasses.replace(_CNN, linear=True),
    "vgg19": dataclasses.replace(
        _CNN,
        recipe={
            "lr": 0.05,
            "momentum": 0.9,
            "lr_decay": 2.0,
            "lr_decay_every": 10_000,
            "weight_decay": 0.0005,
        },
    ),
    "diagonal": Traits(
        "diagonal",
        frozenset(
            {"depth", "scatter", "features", "imbalance", "activation"}
            | {"solver", "lr", "steps", "seed"}
        ),
        recipe={"lr": 0.005, "batch_size": FULL_BATCH},
        classifier=False,
        uses_data=lambda c: c.scatter != "random",
        dtype="float64",
        records=("trajectory",),
        experiment="deep_lda",
    ),
}


def traits_of(model: str) -> Traits:
    """A model that isn't built in is a recorded loop, torchvision's or the user's own."""
    return MODELS.get(model) or (_RECORDED if model.startswith(RECORDED) else _USER)
