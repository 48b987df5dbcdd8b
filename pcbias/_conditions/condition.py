"""A condition: its settings, the parts that they choose, and the id that they give."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, cos, pi
from typing import Any

from pcbias._base.errors import InputError, unknown
from pcbias._conditions.catalogue import built_in, part_named, users_class
from pcbias._conditions.part import Call, Part
from pcbias._conditions.recorded import CONFIG, RECORDED, in_pieces, with_whole_label
from pcbias._conditions.rules import (
    COUNT,
    FACTOR,
    FLAG,
    NON_NEGATIVE,
    POSITIVE,
    WHOLE,
    Rule,
    Setting,
    Value,
    choice,
)
from pcbias._conditions.user_code.code import UserCode, short_name

# The `data_id` of a condition that uses no data, and what tables call its dataset.
NO_DATA_ID, NO_DATA_NAME = "e0569ce52df6aee7", "random-scatter"
TORCHVISION = "torchvision:"
FULL_BATCH = 10**9
LEARNING_TABLES = ("accessibility", "curves", "predictions")  # Every classifier has these.
DEFAULT_EXPERIMENT = "loc"
BY_CHANNEL = "channel"  # The default of `standardise`, under which the data-only scores are taken.
OUTDATED = "outdated"  # A study's mark on conditions of an earlier `numerics`. It is never stored.

# The kinds of part in a condition. Each is also a setting, whose value is such a part.
CHOOSERS = ("model", "transform", "sampler", "loss", "optimizer")
_OF_DATA = frozenset({"standardise", "transform", "batch_size"})
# Conditions that differ only in these train the same networks, from the same seeds.
_SAME_NETWORKS = "epochs", "precision", "convergence_every", OUTDATED

SETTINGS: dict[str, Setting] = {}  # The general ones and those of the built-in parts, in order.


def _general(default: Value, rule: Rule, means: str, **more: Any) -> Any:
    setting = Setting(default, rule, means, **more)
    return dataclasses.field(default=default, metadata={"is": setting})


@dataclass(frozen=True, init=False, repr=False)
class Condition:
    """Everything but the data that decides how a network is trained. Build one with `of`.

    The fields are the general settings. Those that a part declares, such as `depth` and `whiten`,
    are attributes too. An id hashes the settings that differ from their defaults, so a new setting
    leaves old ids as they are. A better default is chosen by the plan, and stored as a setting.
    """

    model: str = _general(
        "linear",
        choice(),
        "The network: a built-in name, a user's NAME@HASH, or recorded:… for a user's own loop",
    )
    init: str = _general(
        "glorot", choice("glorot", "he", "variant"), "How the weights start: glorot, he or variant"
    )
    init_scale: float = _general(
        1.0, POSITIVE.within_float32(), "A factor on every layer's initial weights", quiet=True
    )
    standardise: str = _general(
        BY_CHANNEL,
        choice(BY_CHANNEL, "global", "none"),
        "How inputs are scaled: by channel, global or none",
        quiet=True,
    )
    transform: str = _general(
        "none",
        choice("none"),
        "A user's transform of the inputs, as NAME@HASH, or none",
        quiet=True,
    )
    sampler: str = _general(
        "none",
        choice("none"),
        "What chooses an epoch's examples: none, prune, curriculum, or a user's NAME@HASH",
        quiet=True,
    )
    flip: bool = _general(False, FLAG, "Whether training images are mirrored at random")
    crop: int = _general(0, WHOLE, "Pixels of padding for random crops of training images")
    loss: str = _general("cross-entropy", choice(), "cross-entropy, squared, or a user's NAME@HASH")
    optimizer: str = _general("sgd", choice(), "sgd, adamw, muon, or a user's NAME@HASH")
    lr: float = _general(0.001, POSITIVE, "The learning rate")
    schedule: str = _general(
        "steps",
        choice("steps", "cosine", "linear"),
        "How the rate falls: in steps, cosine or linear",
        quiet=True,
    )
    warmup: int = _general(0, WHOLE, "Steps over which the rate first rises from zero")
    lr_decay: float = _general(
        1.0,
        FACTOR,
        "The rate is divided by this every lr_decay_every steps",
        when=lambda c: c.schedule == "steps",
    )
    lr_decay_every: int = _general(
        600, COUNT, "Steps between two divisions of the rate", when=lambda c: c.lr_decay != 1
    )
    weight_decay: float = _general(
        0.0, NON_NEGATIVE, "Weight decay, on weight matrices and filters"
    )
    batch_size: int = _general(100, COUNT, "Examples in each step")
    epochs: int = _general(10, COUNT, "Passes over the training split", when=lambda c: not c.steps)
    steps: int = _general(
        0,
        COUNT,
        "Updates of the weights, in place of epochs",
        when=lambda c: c.steps,
        instead_of="epochs",
        exclusive=True,
    )
    precision: str = _general(
        "float32",
        choice("float32", "float64", "tf32", "bfloat16"),
        "The arithmetic's type of float",
    )
    convergence_every: int = _general(
        0, WHOLE, "Steps between records of convergence. 0 doubles the gap"
    )
    vary: str = _general(
        "all",
        choice("all", "init", "order"),
        "What members differ in: all, only their initial weights (init), or all but those (order)",
        quiet=True,
    )
    seed: int = _general(0, WHOLE, "Another value gives other members")

    # The settings that parts declare, where they aren't at their defaults.
    of_parts: tuple[tuple[str, Value], ...] = ()
    # Parts' parameters, such as `low_pass.cutoff`, and settings that a later release has stored.
    further: tuple[tuple[str, Value], ...] = ()
    # Raised, in `_data/choices.py`, for the conditions whose results a change to the code alters.
    numerics: int = dataclasses.field(default=1, compare=False)

    def __init__(
        self, *, of_parts: Any = (), further: Any = (), numerics: int = 1, **settings: Any
    ) -> None:
        """Nothing is checked or dropped."""
        values = dict(of_parts) | settings
        own = [(k, v) for k, v in values.items() if k not in _GENERAL and v != SETTINGS[k].default]
        vars(self).update(values, of_parts=tuple(sorted(own)), further=further, numerics=numerics)
        vars(self)["_calls"] = {}  # By kind, as they are asked for.

    def __repr__(self) -> str:
        return f"Condition({', '.join(f'{key}={v!r}' for key, v in self.settings().items())})"

    def __getstate__(self) -> dict[str, Any]:
        """A worker finds the parts again by their labels."""
        return vars(self) | {"_calls": {}}

    def __getattr__(self, key: str) -> Any:
        if key not in SETTINGS:
            raise AttributeError(f"A condition has no setting {key!r}.")
        return SETTINGS[key].default

    def __getitem__(self, key: str) -> Any:
        """A setting by its name, which may be a part's parameter."""
        return getattr(self, key) if key in SETTINGS else dict(self.further)[key]

    @classmethod
    def of(cls, further: Mapping[str, Value] | None = None, /, **given: object) -> "Condition":
        """Check the settings, fill in the model's own defaults, and drop those with no effect."""
        values = {key: parse(key, value) for key, value in given.items()}
        model: Any = part_named("model", values.get("model", cls.model))
        draft = cls.unchecked({**(further or {}), **model.normalised({**model.recipe, **values})})
        # Twice, because dropping one setting can take the effect from another.
        return cls.unchecked(cls.unchecked(draft._settings)._settings)

    @classmethod
    def unchecked(cls, settings: Mapping[str, Any]) -> "Condition":
        """The inverse of `settings`."""
        further = sorted((key, value) for key, value in settings.items() if key not in SETTINGS)
        return cls(**{k: v for k, v in settings.items() if k in SETTINGS}, further=tuple(further))

    @classmethod
    def stored(cls, settings: Mapping[str, Any]) -> "Condition":
        """The same from a store, where a user's part is a label with no code."""
        settings = in_pieces(settings)
        own = (k for k in CHOOSERS if k in settings and settings[k] not in SETTINGS[k].choices)
        return cls.unchecked({**settings, **{key: UserCode(settings[key]) for key in own}})

    def settings(self) -> dict[str, Any]:
        """The settings that have an effect in this condition."""
        return dict(self._settings)

    @functools.cached_property
    def _settings(self) -> dict[str, Any]:
        chosen = {key: getattr(self, key) for key in CHOOSERS if key in self._taken}
        offered = _offered(self._taken, *(part_named(*each) for each in chosen.items()))
        found = {key: getattr(self, key) for key, setting in offered if setting.when(self)}
        return found | {k: v for k, v in self.further if "." not in k or self.kind_with(k)}

    def kind_with(self, parameter: str) -> str | None:
        """The kind of its part that a key such as `focal.gamma` belongs to, if it has that part."""
        if self.model.startswith(RECORDED):
            return "model" if parameter.startswith(CONFIG) else None
        name, _, key = parameter.partition(".")
        named = (k for k in CHOOSERS[::-1] if k in self._taken and short_name(self[k]) == name)
        return next((kind for kind in named if self.part(kind).may_take(key)), None)

    def replace(self, key: str, value: Value) -> "Condition":
        """The condition that differs from this in one setting, and in those that depend on it."""
        settings = self.settings() | {key: value}
        known = {key: settings.pop(key) for key in SETTINGS if key in settings}
        return Condition.of(settings, **known)

    def changed(self) -> dict[str, Value]:
        """The settings that apply and aren't at their defaults."""
        own, found = self.part("model").unstated, self._settings.items()
        return {k: v for k, v in found if k not in SETTINGS or v != own.get(k, SETTINGS[k].default)}

    def identity(self, data_id: str) -> str:
        """The condition's id on the dataset with this fingerprint."""
        settings = with_whole_label(self.changed())
        return digest({**settings, "data": data_id, "numerics": self.numerics})

    def entropy(self, data_id: str) -> int:
        """The root of its members' seeds. More epochs or another precision leave it as it is.

        Under `holdout` it ignores the data, or a label would reach members that never see it.
        """
        return int(digest({**self.seeded_by, "data": None if self.holdout else data_id}), 16)

    @property
    def seeded_by(self) -> dict[str, Value]:
        """Conditions on one dataset share their networks if these settings are equal."""
        same = (*_SAME_NETWORKS, "steps") if self.classifier else _SAME_NETWORKS
        return {k: v for k, v in self.changed().items() if k not in same}

    def part(self, kind: str) -> Any:
        """Its model, loss or optimiser. Asking what that can do needs no torch or user's code."""
        return part_named(kind, getattr(self, kind))

    def calls(self, *kinds: str) -> tuple[Call, ...]:
        """Its parts of these kinds, or of all, with their values and in the order of use."""
        for kind in kinds or CHOOSERS:
            if kind not in self._calls:
                self._calls[kind] = self._calls_of(kind) if kind in self._taken else ()
        return tuple(call for kind in kinds or CHOOSERS for call in self._calls[kind])

    def _calls_of(self, kind: str) -> tuple[Call, ...]:
        label = getattr(self, kind)
        used = [] if label == "none" else [(label, part_named(kind, label))]
        used += [(name, p) for name, p in built_in(kind).items() if p.when and p.when(self)]
        found = []
        for name, part in used:
            prefix = f"{short_name(name)}."
            own = {k.removeprefix(prefix): v for k, v in self.further if k.startswith(prefix)}
            own = {key: value for key, value in own.items() if part.may_take(key)}
            found.append(part.call_in(self, name, own))
        return tuple(found)

    def check(self, data: Any, members: int) -> list[str]:
        """Has each part check it against the data's `Outline`. Raises, or returns warnings."""
        found = (call.part.check(self, data, members) or () for call in self.calls())
        return [warning for warnings in found for warning in warnings]

    def check_device(self, on_gpu: bool) -> None:
        if self.precision == "tf32" and not on_gpu:
            raise InputError("precision=tf32 needs a GPU. On a CPU, use --set precision=float32.")

    def lr_at(self, step: int, total: int) -> float:
        """The learning rate once `step` of the run's `total` steps have been taken."""
        rate = self.lr * self.lr_decay ** -(step // self.lr_decay_every)
        if step < self.warmup:
            return rate * (step + 1) / self.warmup
        if self.schedule == "steps":
            return rate
        passed = (step - self.warmup) / max(1, total - self.warmup)
        return rate * (1 - passed if self.schedule == "linear" else (1 + cos(pi * passed)) / 2)

    @property
    def constant_lr(self) -> bool:
        return self.schedule == "steps" and self.lr_decay == 1 and not self.warmup

    def rows_seen(self, examples: int) -> int:
        """How many of the training examples each member trains on."""
        for call in self.calls("sampler"):
            examples = call.part.rows_seen(self, examples)
        return examples

    def length(self, examples: int) -> tuple[int, int]:
        """A classifier's epochs and steps on so many training examples, whichever was given."""
        per_epoch = ceil(self.rows_seen(examples) / self.batch_size)
        steps = self.steps or self.epochs * per_epoch
        return ceil(steps / per_epoch), steps

    def fills_a_batch(self, examples: int) -> bool:
        """Whether an epoch's rows run out part of the way through a batch."""
        rows = self.rows_seen(examples)
        return self.classifier and rows > self.batch_size and rows % self.batch_size > 0

    @functools.cached_property
    def _taken(self) -> frozenset[str]:
        """The general settings and the kinds of part that its model takes."""
        model = self.part("model")
        return model.takes | {"model"} | (_OF_DATA if model.uses_data(self) else frozenset())

    @property
    def dense(self) -> bool:
        return self.part("model").layers == "dense"

    @property
    def convolutional(self) -> bool:
        return self.part("model").layers == "convolutional"

    @property
    def linear(self) -> bool:
        return self.part("model").linear

    @property
    def classifier(self) -> bool:
        return self.part("model").classifier

    @property
    def has_answers(self) -> bool:
        """Whether its members classify examples, be they trained by pcbias or recorded."""
        return "predictions" in self.part("model").records

    @property
    def uses_data(self) -> bool:
        return "transform" in self._taken

    @property
    def runs_users_code(self) -> bool:
        """As it trains. Transforms are done by then."""
        return any(call.is_users and call.part.kind != "transform" for call in self.calls())

    @property
    def trains_alone(self) -> bool:
        """A user's network or optimiser may draw from the global generators, so needs its own."""
        return not (self.part("model").built_in and self.part("optimizer").built_in)

    @property
    def sampled(self) -> bool:
        """Whether an epoch is anything but each training example once."""
        return bool(self.calls("sampler"))

    @property
    def leaves_out(self) -> bool:
        """Whether a member may never see some of the training examples."""
        return bool(self.holdout) or self.sampler != "none"

    @property
    def dtype(self) -> str:
        """Of the weights and the data. Reduced precision is in the arithmetic alone."""
        return self.part("model").dtype or ("float64" if self.precision == "float64" else "float32")

    @property
    def has_biases(self) -> bool:
        return self.bias or not self.dense

    @property
    def hidden(self) -> tuple[int, ...]:
        """The widths of a dense network's hidden layers."""
        if self.widths:
            return tuple(map(int, self.widths.split("x")))
        return (self.width,) * (self.depth - 1)

    @property
    def whitened(self) -> bool:
        return self.whiten != "none"

    @property
    def amplified(self) -> bool:
        return self.amplify != "none"

    @property
    def transformed(self) -> bool:
        """Whether anything is done to the inputs once they are standardised."""
        return any(not call.part.of_labels for call in self.calls("transform"))

    @property
    def unaltered(self) -> bool:
        """Whether it trains on the inputs and labels that the data-only scores describe."""
        return self.standardise == BY_CHANNEL and not self.calls("transform")

    @property
    def along_pcs(self) -> bool:
        """Whether a built-in part makes its inputs or labels from the centred PCs."""
        return any(call.part.along_pcs(self) for call in self.calls("model", "transform"))


_GENERAL: dict[str, Setting] = {
    field.name: field.metadata["is"] for field in dataclasses.fields(Condition) if field.metadata
}


def add_settings_of_parts() -> None:
    """Fills `SETTINGS`, once the built-in parts are listed."""
    parts = [part for kind in CHOOSERS for part in built_in(kind).values()]
    for key, setting in _GENERAL.items():
        for part in (part for part in parts if part.listed_before == key):
            SETTINGS.update(part.settings)
        if key in CHOOSERS:
            names = (name for name, part in built_in(key).items() if not part.when)
            setting = dataclasses.replace(setting, rule=choice(*setting.choices, *names))
        SETTINGS[key] = setting


@functools.cache
def _offered(taken: frozenset[str], *chosen: Part) -> list[tuple[str, Setting]]:
    """The settings that may have an effect beside these parts."""
    optional = (p for kind in CHOOSERS if kind in taken for p in built_in(kind).values() if p.when)
    keys = taken.union(*(part.settings for part in (*chosen, *optional)))
    return [(key, setting) for key, setting in SETTINGS.items() if key in keys]


def parse(key: str, given: object) -> Any:
    """One setting's checked value. Where that is a user's part, it comes back as it is."""
    if key not in SETTINGS:
        raise unknown("setting", key, SETTINGS)
    setting = SETTINGS[key]
    if key not in CHOOSERS:
        return setting.rule.parse(key, given)
    if isinstance(given, UserCode) or (isinstance(given, str) and given in setting.choices):
        return given
    if (own := users_class(key).adopt(given)) is None:
        shown = getattr(given, "__name__", given)
        raise InputError(f"{unknown(key, shown, setting.choices)} {users_class(key).other_values}")
    return own


def digest(content: Mapping[str, object]) -> str:
    """Sixteen hex digits of the SHA-256 of canonical JSON."""
    text = json.dumps(content, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
