"""A condition's settings: what they may be, when they apply, and the identity they give."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pcbias._base.errors import InputError, unknown
from pcbias._spec.rules import (
    BELOW_ONE,
    COUNT,
    DEPTH,
    FACTOR,
    FLAG,
    NON_NEGATIVE,
    POSITIVE,
    SHARE,
    WHOLE,
    WIDTHS,
    Rule,
    Value,
    choice,
)
from pcbias._spec.user_code import TORCHVISION, Network

# Raise this when a change to the code alters results by more than rounding. Every id changes.
NUMERICS_VERSION = 1

DENSE_MODELS = ("linear", "mlp")
LINEAR_MODELS = ("linear", "linear-stvgg")
CONVOLUTIONAL_MODELS = ("stvgg", "linear-stvgg", "vgg19")
MODELS = (*DENSE_MODELS, *CONVOLUTIONAL_MODELS, "diagonal")
RECORDED = "recorded:"  # Starts the model of a run that pcbias didn't train.
FULL_BATCH = 10**9

# What a model is trained with unless the sweep says otherwise.
RECIPES: dict[str, dict[str, Value]] = {
    "stvgg": {"lr": 0.035, "lr_decay": 1.8, "lr_decay_every": 600, "weight_decay": 0.01},
    "vgg19": {
        "lr": 0.05,
        "momentum": 0.9,
        "lr_decay": 2.0,
        "lr_decay_every": 10_000,
        "weight_decay": 0.0005,
    },
    "diagonal": {"lr": 0.005, "batch_size": FULL_BATCH},
}


def _setting(default: Value, rule: Rule) -> Any:
    return dataclasses.field(default=default, metadata={"rule": rule})


def _classifies(c: "Condition") -> bool:
    return c.classifier


def _is_diagonal(c: "Condition") -> bool:
    return c.diagonal


def _sees_data(c: "Condition") -> bool:
    return c.classifier or (c.diagonal and c.scatter != "random")


@dataclass(frozen=True)
class Condition:
    """Everything but the data that decides how a network is trained. Build one with `of`.

    An id hashes the settings that differ from these defaults, so a new setting leaves old ids as
    they are. For the same reason a default here must never change.
    """

    model: str = _setting("linear", choice(*MODELS))
    depth: int = _setting(2, DEPTH.when(lambda c: c.dense or c.diagonal))
    width: int = _setting(1024, COUNT.when(lambda c: c.dense and c.depth > 1 and not c.widths))
    widths: str = _setting("", WIDTHS.when(lambda c: c.dense and c.widths != ""))
    filter_scale: float = _setting(1.0, POSITIVE.when(lambda c: c.convolutional))
    bias: bool = _setting(False, FLAG.when(lambda c: c.dense))
    init: str = _setting(
        "glorot", choice("glorot", "he", "variant").when(lambda c: c.dense or c.convolutional)
    )

    whiten: str = _setting("none", choice("none", "zca").when(_sees_data))
    whiten_eps: float = _setting(1e-5, NON_NEGATIVE.when(lambda c: c.whitened))
    whiten_rank: int = _setting(0, WHOLE.when(lambda c: c.whitened))
    labels: str = _setting("real", choice("real", "shuffled").when(_sees_data))
    separable: int = _setting(0, WHOLE.when(_sees_data))
    label_noise: float = _setting(0.0, BELOW_ONE.when(_sees_data))
    label_seed: int = _setting(0, WHOLE.when(lambda c: c.labels == "shuffled" or c.label_noise))
    amplify: str = _setting("none", choice("none", "top", "bottom").when(_sees_data))
    amplify_share: float = _setting(0.015, SHARE.when(lambda c: c.amplified))
    amplify_strength: float = _setting(10.0, FACTOR.when(lambda c: c.amplified))
    flip: bool = _setting(False, FLAG.when(_classifies))
    crop: int = _setting(0, WHOLE.when(_classifies))

    loss: str = _setting("cross-entropy", choice("cross-entropy", "squared").when(_classifies))
    optimizer: str = _setting("sgd", choice("sgd", "adamw").when(_classifies))
    lr: float = _setting(0.001, POSITIVE.when(lambda c: not c.recorded))
    lr_decay: float = _setting(1.0, FACTOR.when(_classifies))
    lr_decay_every: int = _setting(600, COUNT.when(lambda c: c.lr_decay != 1))
    momentum: float = _setting(0.0, BELOW_ONE.when(lambda c: c.classifier and c.optimizer == "sgd"))
    weight_decay: float = _setting(0.0, NON_NEGATIVE.when(_classifies))
    batch_size: int = _setting(100, COUNT.when(_sees_data))
    epochs: int = _setting(10, COUNT.when(lambda c: not c.diagonal))
    precision: str = _setting(
        "float32", choice("float32", "float64", "tf32", "bfloat16").when(_classifies)
    )

    scatter: str = _setting("random", choice("random", "pixels", "pcs").when(_is_diagonal))
    features: int = _setting(5, COUNT.when(lambda c: c.diagonal and c.scatter != "pixels"))
    imbalance: float = _setting(0.0, NON_NEGATIVE.when(lambda c: c.diagonal and c.depth > 1))
    activation: str = _setting(
        "none", choice("none", "relu", "tanh").when(lambda c: c.diagonal and c.depth > 1)
    )
    solver: str = _setting("descent", choice("descent", "flow").when(_is_diagonal))
    steps: int = _setting(2000, COUNT.when(_is_diagonal))

    seed: int = _setting(0, WHOLE.when(lambda c: not c.recorded))

    @classmethod
    def of(cls, **given: object) -> "Condition":
        """Check the settings, fill in the model's recipe, and drop those with no effect."""
        values = {key: parse(key, value) for key, value in given.items()}
        values = RECIPES.get(values.get("model", ""), {}) | values
        if values.get("widths"):
            hidden = values["widths"].split("x")
            values["depth"] = len(hidden) + 1
            if len(set(hidden)) == 1:
                values |= {"width": int(hidden[0]), "widths": ""}
        draft = cls(**values)
        if draft.model == "mlp" and draft.depth == 1:
            raise InputError("An MLP needs a hidden layer. Use depth=2 or more, or model=linear.")
        return cls(**cls(**draft.settings()).settings())  # One setting may hang on another.

    def settings(self) -> dict[str, Any]:
        """The settings that have an effect in this condition."""
        return {key: getattr(self, key) for key, rule in RULES.items() if rule.applies(self)}

    def identity(self, data_id: str) -> str:
        """The condition's id on the dataset with this fingerprint."""
        return digest({**self.changed(), "data": data_id, "numerics": NUMERICS_VERSION})

    def entropy(self, data_id: str) -> int:
        """The root of its members' seeds. A longer or finer run has the same one."""
        kept = {k: v for k, v in self.changed().items() if k not in ("epochs", "precision")}
        return int(digest({**kept, "data": data_id}), 16)

    def lr_at(self, step: int) -> float:
        """The learning rate once `step` steps have been taken."""
        return self.lr * self.lr_decay ** -(step // self.lr_decay_every)

    @property
    def dense(self) -> bool:
        return self.model in DENSE_MODELS

    @property
    def linear(self) -> bool:
        return self.model in LINEAR_MODELS

    @property
    def convolutional(self) -> bool:
        return self.model in CONVOLUTIONAL_MODELS

    @property
    def diagonal(self) -> bool:
        return self.model == "diagonal"

    @property
    def recorded(self) -> bool:
        return self.model.startswith(RECORDED)

    @property
    def network(self) -> bool:
        """Whether the model is the user's own, or torchvision's."""
        return self.model not in MODELS and not self.recorded

    @property
    def classifier(self) -> bool:
        """Whether pcbias trains it to give each example a class."""
        return not (self.diagonal or self.recorded)

    @property
    def plain_descent(self) -> bool:
        """Whether it is what the theory describes: a product of matrices, and nothing added."""
        extras = self.bias, self.momentum, self.weight_decay, self.flip, self.crop
        return self.model == "linear" and self.optimizer == "sgd" and not any(extras)

    @property
    def dtype(self) -> str:
        """Of the weights and the data. Reduced precision is in the arithmetic alone."""
        return "float64" if self.precision == "float64" or self.diagonal else "float32"

    @property
    def has_biases(self) -> bool:
        return self.bias or not self.dense

    @property
    def whitened(self) -> bool:
        return self.whiten != "none"

    @property
    def amplified(self) -> bool:
        return self.amplify != "none"

    @property
    def unaltered(self) -> bool:
        """Whether it trains on the data's own inputs and labels."""
        altered = self.whitened, self.amplified, self.separable, self.label_noise
        return self.labels == "real" and not any(altered)

    @property
    def hidden(self) -> tuple[int, ...]:
        """The widths of a dense network's hidden layers."""
        if self.widths:
            return tuple(map(int, self.widths.split("x")))
        return (self.width,) * (self.depth - 1)

    def changed(self) -> dict[str, Value]:
        """The settings that apply and aren't at their defaults."""
        return {k: v for k, v in self.settings().items() if v != DEFAULTS[k]}


RULES: dict[str, Rule] = {f.name: f.metadata["rule"] for f in dataclasses.fields(Condition)}
DEFAULTS: dict[str, Value] = dataclasses.asdict(Condition())


def parse(key: str, given: object) -> Any:
    """One setting's checked value."""
    if key not in RULES:
        raise unknown("setting", key, RULES)
    if key == "width" and re.fullmatch(r"\d+(x\d+)+", str(given)):
        raise InputError(f"width takes one number. For a width per layer, use widths={given}.")
    if key == "model" and given not in MODELS:
        if isinstance(given, Network) or re.fullmatch(rf"{TORCHVISION}\w+", str(given)):
            return given
        raise InputError(f"{unknown(key, given, MODELS)} Or use {TORCHVISION}NAME.")
    return RULES[key].parse(key, given)


def digest(content: Mapping[str, object]) -> str:
    """Sixteen hex digits of the SHA-256 of canonical JSON."""
    text = json.dumps(content, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def format_value(value: object) -> str:
    """A value as `--set` takes it."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def varying(conditions: list[Condition]) -> list[str]:
    """The settings that take more than one value among the conditions they apply to."""
    values: dict[str, set[object]] = {key: set() for key in RULES}
    for condition in conditions:
        for key, value in condition.settings().items():
            values[key].add(value)
    if values["widths"] and values["width"]:  # Two spellings of one axis.
        values["widths"].add(None)
        values["width"].add(None)
    return [key for key in RULES if len(values[key]) > 1]


def shared(conditions: list[Condition]) -> str:
    """The settings that are the same wherever they apply, less the plain ones that are off."""
    settings = {k: v for c in conditions for k, v in c.settings().items() if v or DEFAULTS[k]}
    keys = settings.keys() - varying(conditions)
    return " ".join(f"{key}={format_value(settings[key])}" for key in RULES if key in keys)


def describe(condition: Condition, keys: list[str]) -> str:
    """A name from the given settings, such as `whiten=zca lr=0.001`."""
    settings = condition.settings()
    return (
        " ".join(f"{k}={format_value(settings[k])}" for k in keys if k in settings)
        or condition.model
    )
