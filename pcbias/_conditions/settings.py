"""A condition's settings: what they may be, when they apply, and the identity they give."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import cos, pi
from typing import Any

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.models import MODELS, TORCHVISION, Traits, traits_of
from pcbias._conditions.rules import (
    BELOW_ONE,
    COUNT,
    DEPTH,
    FACTOR,
    FLAG,
    NON_NEGATIVE,
    POSITIVE,
    SHARE,
    UP_TO_ONE,
    WHOLE,
    WIDTHS,
    Rule,
    Value,
    choice,
)
from pcbias._conditions.user_code.code import UserCode, short_name

# The `data_id` of a condition that uses no data, and what tables call its dataset.
NO_DATA_ID, NO_DATA_NAME = "e0569ce52df6aee7", "random-scatter"

BY_CHANNEL = "channel"  # The default of `standardise`, under which the data-only scores are taken.
OUTDATED = "outdated"  # A study's mark on conditions of an earlier `numerics`. It is never stored.
_SAME_NETWORKS = "epochs", "precision", "convergence_every", OUTDATED


def _setting(default: Value, rule: Rule) -> Any:
    """One that applies to the models whose traits list it."""
    return dataclasses.field(default=default, metadata={"rule": rule, "of_data": False})


def _of_data(default: Value, rule: Rule) -> Any:
    """One that applies to any model that trains on examples."""
    return dataclasses.field(default=default, metadata={"rule": rule, "of_data": True})


@dataclass(frozen=True)
class Condition:
    """Everything but the data that decides how a network is trained. Build one with `of`.

    An id hashes the settings that differ from these defaults, so a new setting leaves old ids as
    they are. A better default is therefore chosen by the plan, and recorded as a setting.
    """

    model: str = _setting("linear", choice(*MODELS))
    depth: int = _setting(2, DEPTH)
    width: int = _setting(1024, COUNT.when(lambda c: c.depth > 1 and not c.widths))
    widths: str = _setting("", WIDTHS.when(lambda c: c.widths))
    filter_scale: float = _setting(1.0, POSITIVE.within_float32())
    bias: bool = _setting(False, FLAG)
    init: str = _setting("glorot", choice("glorot", "he", "variant"))

    standardise: str = _of_data(BY_CHANNEL, choice(BY_CHANNEL, "global", "none"))
    transform: str = _of_data("none", choice("none"))
    whiten: str = _of_data("none", choice("none", "zca"))
    whiten_eps: float = _of_data(1e-5, NON_NEGATIVE.within_float32().when(lambda c: c.whitened))
    whiten_rank: int = _of_data(0, WHOLE.when(lambda c: c.whitened))
    whiten_power: float = _of_data(1.0, UP_TO_ONE.when(lambda c: c.whitened))
    labels: str = _of_data("real", choice("real", "shuffled"))
    separable: int = _of_data(0, WHOLE)
    label_noise: float = _of_data(0.0, BELOW_ONE)
    label_seed: int = _of_data(0, WHOLE.when(lambda c: c.labels == "shuffled" or c.label_noise))
    amplify: str = _of_data("none", choice("none", "top", "bottom"))
    amplify_share: float = _of_data(0.015, SHARE.when(lambda c: c.amplified))
    amplify_strength: float = _of_data(
        10.0, FACTOR.within_float32().when(lambda c: c.amplified and not c.amplify_to)
    )
    amplify_to: float = _of_data(0.0, BELOW_ONE.when(lambda c: c.amplified and c.amplify_to))
    holdout: float = _setting(0.0, BELOW_ONE)
    balance: bool = _setting(False, FLAG)
    flip: bool = _setting(False, FLAG)
    crop: int = _setting(0, WHOLE)

    loss: str = _setting("cross-entropy", choice("cross-entropy", "squared"))
    optimizer: str = _setting("sgd", choice("sgd", "adamw"))
    lr: float = _setting(0.001, POSITIVE)
    schedule: str = _setting("steps", choice("steps", "cosine", "linear"))
    warmup: int = _setting(0, WHOLE)
    lr_decay: float = _setting(1.0, FACTOR.when(lambda c: c.schedule == "steps"))
    lr_decay_every: int = _setting(600, COUNT.when(lambda c: c.lr_decay != 1))
    momentum: float = _setting(0.0, BELOW_ONE.when(lambda c: c.optimizer == "sgd"))
    weight_decay: float = _setting(0.0, NON_NEGATIVE)
    batch_size: int = _of_data(100, COUNT)
    epochs: int = _setting(10, COUNT)
    precision: str = _setting("float32", choice("float32", "float64", "tf32", "bfloat16"))
    convergence_every: int = _setting(0, WHOLE)

    scatter: str = _setting("random", choice("random", "pixels", "pcs"))
    features: int = _setting(5, COUNT.when(lambda c: c.scatter != "pixels"))
    imbalance: float = _setting(0.0, NON_NEGATIVE.when(lambda c: c.depth > 1))
    activation: str = _setting("none", choice("none", "relu", "tanh").when(lambda c: c.depth > 1))
    solver: str = _setting("descent", choice("descent", "flow"))
    steps: int = _setting(2000, COUNT)

    seed: int = _setting(0, WHOLE)

    # Settings with no field: the transform's parameters, such as `low_pass.cutoff`, and those in a
    # store that a later release wrote.
    further: tuple[tuple[str, Value], ...] = ()
    # Raised, in `_run/choices.py`, for the conditions whose results a change to the code alters.
    numerics: int = dataclasses.field(default=1, compare=False)

    @classmethod
    def of(cls, further: Mapping[str, Value] | None = None, /, **given: object) -> "Condition":
        """Check the settings, fill in the model's recipe, and drop those with no effect."""
        values = {key: parse(key, value) for key, value in given.items()}
        traits = traits_of(values.get("model", cls.model))
        values = {**traits.recipe, **values}
        if values.get("widths") and "widths" in traits.settings:
            hidden = values["widths"].split("x")
            values["depth"] = parse("depth", len(hidden) + 1)
            if len(set(hidden)) == 1:
                values |= {"width": int(hidden[0]), "widths": ""}
        draft = cls.unchecked({**(further or {}), **values})
        if draft.model == "mlp" and draft.depth == 1:
            raise InputError("An MLP needs a hidden layer. Use depth=2 or more, or model=linear.")
        # Twice, because dropping one setting can take the effect from another.
        return cls.unchecked(cls.unchecked(draft.settings()).settings())

    @classmethod
    def unchecked(cls, settings: Mapping[str, Any]) -> "Condition":
        """The inverse of `settings`."""
        further = sorted((key, value) for key, value in settings.items() if key not in RULES)
        return cls(**{k: v for k, v in settings.items() if k in RULES}, further=tuple(further))

    def settings(self) -> dict[str, Any]:
        """The settings that have an effect in this condition."""
        taken = {"model", *self.traits.settings, *(_OF_DATA if self.uses_data else ())}
        found = {
            k: getattr(self, k) for k, rule in RULES.items() if k in taken and rule.applies(self)
        }
        owners = "", short_name(found.get("transform", ""))
        return found | {k: v for k, v in self.further if k.rpartition(".")[0] in owners}

    def __getitem__(self, key: str) -> Any:
        """A setting by its name, which may be a transform's parameter."""
        return getattr(self, key) if key in RULES else dict(self.further)[key]

    def replace(self, key: str, value: Value) -> "Condition":
        """The condition that differs from this in one setting, and in what hangs on it."""
        settings = self.settings() | {key: value}
        known = {key: settings.pop(key) for key in RULES if key in settings}
        return Condition.of(settings, **known)

    def changed(self) -> dict[str, Value]:
        """The settings that apply and aren't at their defaults."""
        return {k: v for k, v in self.settings().items() if v != DEFAULTS.get(k)}

    def identity(self, data_id: str) -> str:
        """The condition's id on the dataset with this fingerprint."""
        return digest({**self.changed(), "data": data_id, "numerics": self.numerics})

    def entropy(self, data_id: str) -> int:
        """The root of its members' seeds. More epochs or another precision leave it as it is.

        Under `holdout` so do other data, or a label would reach the members that never see it.
        """
        return int(digest({**self.seeded_by, "data": None if self.holdout else data_id}), 16)

    @property
    def seeded_by(self) -> dict[str, Value]:
        """Conditions on one dataset share their networks if these settings are equal."""
        return {k: v for k, v in self.changed().items() if k not in _SAME_NETWORKS}

    def lr_at(self, step: int, per_epoch: int) -> float:
        """The learning rate once `step` steps have been taken."""
        rate = self.lr * self.lr_decay ** -(step // self.lr_decay_every)
        if step < self.warmup:
            return rate * (step + 1) / self.warmup
        if self.schedule == "steps":
            return rate
        passed = (step - self.warmup) / max(1, self.epochs * per_epoch - self.warmup)
        return rate * (1 - passed if self.schedule == "linear" else (1 + cos(pi * passed)) / 2)

    def rows_seen(self, examples: int) -> int:
        """How many of the training examples each member trains on."""
        held = min(max(1, round(self.holdout * examples)), examples - 1) if self.holdout else 0
        return examples - held

    def fills_a_batch(self, examples: int) -> bool:
        """Whether an epoch's rows run out part of the way through a batch."""
        rows = self.rows_seen(examples)
        return self.classifier and rows > self.batch_size and rows % self.batch_size > 0

    def check_device(self, on_gpu: bool) -> None:
        if self.precision == "tf32" and not on_gpu:
            raise InputError("precision=tf32 needs a GPU. On a CPU, use float32 or bfloat16.")

    @property
    def traits(self) -> Traits:
        return traits_of(self.model)

    @property
    def dense(self) -> bool:
        return self.traits.family == "dense"

    @property
    def convolutional(self) -> bool:
        return self.traits.family == "cnn"

    @property
    def linear(self) -> bool:
        return self.traits.linear

    @property
    def classifier(self) -> bool:
        return self.traits.classifier

    @property
    def uses_data(self) -> bool:
        return self.traits.uses_data(self)

    @property
    def plain_descent(self) -> bool:
        """Whether it is what the theory describes: a product of matrices, and nothing added."""
        extras = self.bias, self.momentum, self.weight_decay, self.flip, self.crop
        steady = self.optimizer == "sgd" and self.schedule == "steps" and not self.warmup
        return self.model == "linear" and steady and not (any(extras) or self.sampled)

    @property
    def sampled(self) -> bool:
        """Whether an epoch is anything but each training example once."""
        return bool(self.holdout or self.balance)

    @property
    def dtype(self) -> str:
        """Of the weights and the data. Reduced precision is in the arithmetic alone."""
        return self.traits.dtype or ("float64" if self.precision == "float64" else "float32")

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
    def transformed(self) -> bool:
        """Whether anything is done to the inputs once they are standardised."""
        return self.transform != "none" or self.whitened or self.amplified

    @property
    def along_pcs(self) -> bool:
        """Whether a built-in setting makes its inputs or labels from the centred PCs."""
        return self.whitened or self.amplified or bool(self.separable) or self.scatter == "pcs"

    @property
    def parameters(self) -> dict[str, Value]:
        """The transform's, by the names that its function gives them."""
        return {key.partition(".")[2]: value for key, value in self.further if "." in key}

    @property
    def unaltered(self) -> bool:
        """Whether it trains on the inputs and labels that the data-only scores describe."""
        altered = self.transformed, self.separable, self.label_noise
        return self.labels == "real" and self.standardise == BY_CHANNEL and not any(altered)

    @property
    def hidden(self) -> tuple[int, ...]:
        """The widths of a dense network's hidden layers."""
        if self.widths:
            return tuple(map(int, self.widths.split("x")))
        return (self.width,) * (self.depth - 1)


_FIELDS = [field for field in dataclasses.fields(Condition) if field.metadata]
RULES: dict[str, Rule] = {field.name: field.metadata["rule"] for field in _FIELDS}
DEFAULTS: dict[str, Value] = {key: getattr(Condition, key) for key in RULES}
_OF_DATA = [field.name for field in _FIELDS if field.metadata["of_data"]]


def parse(key: str, given: object) -> Any:
    """One setting's checked value."""
    if key not in RULES:
        raise unknown("setting", key, RULES)
    if key == "width" and re.fullmatch(r"\d+(x\d+)+", str(given)):
        raise InputError(f"width takes one number. For a width per layer, use widths={given}.")
    if key in ("model", "transform") and isinstance(given, UserCode):
        return given
    if key == "transform" and given != "none":
        raise InputError(
            f"transform must be none, or a function under @pcbias.transform, not {given!r}. "
            "To change a transform's parameter, use --set NAME.PARAMETER=VALUE."
        )
    if key == "model" and not (isinstance(given, str) and given in MODELS):
        if re.fullmatch(rf"{TORCHVISION}\w+", str(given)):
            return given
        raise InputError(f"{unknown(key, given, MODELS)} Or use {TORCHVISION}NAME.")
    return RULES[key].parse(key, given)


def digest(content: Mapping[str, object]) -> str:
    """Sixteen hex digits of the SHA-256 of canonical JSON."""
    text = json.dumps(content, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
