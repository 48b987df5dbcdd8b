"""A condition's settings: what they may be, when they apply, and the identity they give."""

import dataclasses
import hashlib
import json
import math
import numbers
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pcbias._errors import InputError, unknown

# Raise this when a change to the code alters results by more than rounding. Every id changes.
NUMERICS_VERSION = 1

Value = str | int | float | bool
DENSE_MODELS = ("linear", "mlp")
LINEAR_MODELS = ("linear", "linear-stvgg")
MODELS = (*DENSE_MODELS, "stvgg", "linear-stvgg", "vgg19")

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
}


@dataclass(frozen=True)
class Rule:
    """The values that one setting takes, and the conditions in which it has an effect."""

    kind: type
    expects: str = ""
    allows: Callable[[Any], object] = lambda _: True
    choices: tuple[str, ...] = ()
    applies: Callable[["Condition"], bool] = lambda _: True

    def parse(self, key: str, given: object) -> Any:
        """Check a value from Python, or its spelling on the command line."""
        if self.choices:
            if given not in self.choices:
                raise unknown(key, given, self.choices)
            return given
        value = _convert(given, self.kind)
        if value is None or not self.allows(value):
            raise InputError(f"{key} must be {self.expects}, not {given!r}.")
        return value

    def when(self, applies: Callable[["Condition"], bool]) -> "Rule":
        return dataclasses.replace(self, applies=applies)


def _convert(given: object, kind: type) -> Value | None:
    if kind is str:
        return given if isinstance(given, str) else None
    if kind is bool:
        return {"true": True, "false": False}.get(str(given).lower())
    if isinstance(given, bool) or not isinstance(given, str | numbers.Real):
        return None
    try:
        number = float(given) + 0.0  # Adding zero turns -0.0, which would hash apart, into 0.0.
    except (ValueError, OverflowError):
        return None
    if not math.isfinite(number):
        return None
    if kind is int:
        return int(number) if number.is_integer() and abs(number) < 2**53 else None
    return number


def _choice(*choices: str) -> Rule:
    return Rule(str, choices=choices)


COUNT = Rule(int, "a whole number, 1 or more", lambda v: v >= 1)
_DEPTH = Rule(int, "a whole number from 1 to 1000", lambda v: 1 <= v <= 1000)
_WHOLE = Rule(int, "a whole number, 0 or more", lambda v: v >= 0)
_POSITIVE = Rule(float, "a number above 0", lambda v: v > 0)
_NON_NEGATIVE = Rule(float, "a number, 0 or more", lambda v: v >= 0)
_FACTOR = Rule(float, "a factor, 1 or more", lambda v: v >= 1)
_SHARE = Rule(float, "a share above 0 and at most 1", lambda v: 0 < v <= 1)
_MOMENTUM = Rule(float, "a number from 0 up to, but not including, 1", lambda v: 0 <= v < 1)
_FLAG = Rule(bool, "true or false")
_WIDTHS = Rule(
    str,
    "the hidden layers' widths joined by x, such as 512x256",
    lambda v: re.fullmatch(r"([1-9][0-9]{0,14}(x[1-9][0-9]{0,14})*)?", v),
)


def _setting(default: Value, rule: Rule) -> Any:
    return dataclasses.field(default=default, metadata={"rule": rule})


@dataclass(frozen=True)
class Condition:
    """Everything but the data that decides how a network is trained. Build one with `of`.

    An id hashes the settings that differ from these defaults, so a new setting leaves old ids as
    they are. For the same reason a default here must never change.
    """

    model: str = _setting("linear", _choice(*MODELS))
    depth: int = _setting(2, _DEPTH.when(lambda c: c.dense))
    width: int = _setting(1024, COUNT.when(lambda c: c.dense and c.depth > 1 and not c.widths))
    widths: str = _setting("", _WIDTHS.when(lambda c: c.dense and c.widths != ""))
    bias: bool = _setting(False, _FLAG.when(lambda c: c.dense))
    init: str = _setting("glorot", _choice("glorot", "he", "variant"))
    whiten: str = _setting("none", _choice("none", "zca"))
    whiten_eps: float = _setting(1e-5, _NON_NEGATIVE.when(lambda c: c.whitened))
    whiten_rank: int = _setting(0, _WHOLE.when(lambda c: c.whitened))
    labels: str = _setting("real", _choice("real", "shuffled"))
    label_seed: int = _setting(0, _WHOLE.when(lambda c: c.labels == "shuffled"))
    amplify: str = _setting("none", _choice("none", "top", "bottom"))
    amplify_share: float = _setting(0.015, _SHARE.when(lambda c: c.amplified))
    amplify_strength: float = _setting(10.0, _FACTOR.when(lambda c: c.amplified))
    loss: str = _setting("cross-entropy", _choice("cross-entropy", "squared"))
    lr: float = _setting(0.001, _POSITIVE)
    lr_decay: float = _setting(1.0, _FACTOR)
    lr_decay_every: int = _setting(600, COUNT.when(lambda c: c.lr_decay != 1))
    momentum: float = _setting(0.0, _MOMENTUM)
    weight_decay: float = _setting(0.0, _NON_NEGATIVE)
    batch_size: int = _setting(100, COUNT)
    epochs: int = _setting(10, COUNT)
    precision: str = _setting("float32", _choice("float32", "float64"))
    seed: int = _setting(0, _WHOLE)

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
        return cls(**draft.settings())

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
    def has_biases(self) -> bool:
        return self.bias or not self.dense

    @property
    def whitened(self) -> bool:
        return self.whiten != "none"

    @property
    def amplified(self) -> bool:
        return self.amplify != "none"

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
    return RULES[key].parse(key, given)


def digest(content: Mapping[str, object]) -> str:
    """Sixteen hex digits of the SHA-256 of canonical JSON."""
    text = json.dumps(content, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def spell(value: object) -> str:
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


def describe(condition: Condition, keys: list[str]) -> str:
    """A name from the given settings, such as `whiten=zca lr=0.001`."""
    settings = condition.settings()
    return " ".join(f"{k}={spell(settings[k])}" for k in keys if k in settings) or condition.model
