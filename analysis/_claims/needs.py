"""Which conditions a built-in experiment's claims are about, and a sweep that would train some."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from pcbias._conditions.condition import OUTDATED, TORCHVISION, Condition
from pcbias._conditions.naming import describe
from pcbias._theory.scope import covers_loss

LINEAR = "linear", "linear-stvgg"
NON_LINEAR = "mlp", "stvgg", "vgg19", TORCHVISION

# A network's size, and how long and fast SGD trains it. Any claim allows these to change. Listing
# what is allowed keeps a new setting out of every verdict until someone has thought about it.
_ORDINARY = (
    "model depth width widths filter_scale bias init standardise loss lr schedule warmup lr_decay "
    "lr_decay_every momentum weight_decay batch_size epochs precision convergence_every seed "
    f"{OUTDATED}"
)
# What takes a dense linear network outside the theory's plain gradient descent.
NOT_PLAIN = "bias momentum weight_decay warmup schedule"


@dataclass(frozen=True)
class Needs:
    """`what` ends the sentence "It needs…", and `grids` are the settings of a sweep that has it.

    A condition suits the experiment if it has one of `models`, and changes only ordinary settings
    and those in `allows`, with none in `forbids`. Names are separated by spaces. With no `models`,
    any classifier suits it, even a user's or a recorded one. With `allows=None`, any setting does.
    """

    what: str
    grids: Sequence[Mapping[str, object]]
    _: KW_ONLY
    models: Sequence[str] = ()
    allows: str | None = ""
    forbids: str = ""
    unless: Callable[[Condition], str] = lambda _: ""  # Names any other setting that rules it out.

    def objection(self, condition: Condition) -> str:
        """The setting that keeps a condition out, as in `optimizer=adamw`. Empty if it suits."""
        key = self._at_fault(condition)
        return key and describe(condition, [key])

    def _at_fault(self, c: Condition) -> str:
        model = TORCHVISION if c.model.startswith(TORCHVISION) else c.model
        if not (model in self.models if self.models else c.has_answers):
            return "model"
        keys = [key for key in c.changed() if key in self.forbids.split()]
        if self.allows is not None:
            keys += ["loss"] * (not covers_loss(c))
            keys += [key for key in c.changed() if key not in f"{_ORDINARY} {self.allows}".split()]
        return keys[0] if keys else self.unless(c)

    def in_words(self, measure: Sequence[str]) -> str:
        """`measure` is what the experiment's sweep must record."""
        models = ", ".join(name + "NAME" * (name == TORCHVISION) for name in self.models)
        text = f"It needs {self.what}." + f" The model may be: {models}." * bool(models)
        return f"{text} This sweep would do:\n\n    {self.sweep(measure)}"

    def sweep(self, measure: Sequence[str]) -> str:
        """As Python."""
        each = (", ".join(_keyword(k, v) for k, v in grid.items()) for grid in self.grids)
        grids = ", ".join(f"Grid({settings})" for settings in each)
        quick = grids if len(self.grids) == 1 else f"[{grids}]"
        return f'Sweep("mine", quick={quick}{f", measure={_python([*measure])}" * bool(measure)})'


def _keyword(key: str, value: object) -> str:
    """A part's parameter, such as `prune.by`, is no name in Python."""
    return f"**{_python({key: value})}" if "." in key else f"{key}={_python(value)}"


def _python(value: object) -> str:
    return repr(value).replace("'", '"')
