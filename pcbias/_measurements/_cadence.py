"""When a measurement is taken: every so many epochs or steps. The first and last always count."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from pcbias._base.errors import InputError
from pcbias._conditions.rules import COUNT


class Moment(NamedTuple):
    """A point in training. Step 0 is the untrained network, and counts as the end of epoch 0."""

    epoch: int  # The one that the latest step belongs to.
    step: int  # How many have been taken.
    ends_epoch: bool
    last: bool


@dataclass(frozen=True)
class Cadence:
    option: Literal["every", "steps"]  # `every` counts epochs.
    spacing: int | str  # A number, or "last" for `every`, or "log" for `steps`.

    @classmethod
    def of(cls, every: object = None, steps: object = None) -> Self | None:
        """From the options of `pcbias.measurement`. None if neither is given."""
        if every is not None and steps is not None:
            raise InputError("Give a measurement `every`, in epochs, or `steps`, but not both.")
        if steps is not None:
            return cls("steps", _spacing("steps", steps, "log"))
        return None if every is None else cls("every", _spacing("every", every, "last"))

    def __str__(self) -> str:
        """As it is spelled in a table's name, such as `steps-50`."""
        return f"{self.option}-{self.spacing}"

    @property
    def by_step(self) -> bool:
        return self.option == "steps"

    def includes(self, moment: Moment) -> bool:
        if moment.last or self.spacing == "last":
            return moment.last
        if isinstance(self.spacing, str):  # Steps 0, 1, 2, 4, 8…
            return moment.step & (moment.step - 1) == 0
        if self.by_step:
            return moment.step % self.spacing == 0
        return moment.ends_epoch and moment.epoch % self.spacing == 0

    def count(self, epochs: int, steps: int) -> int:
        """How many moments it includes in a run of that length."""
        if isinstance(self.spacing, str):
            return 1 if self.spacing == "last" else (steps - 1).bit_length() + 2
        return -(-(steps if self.by_step else epochs) // self.spacing) + 1


def _spacing(option: str, given: object, word: str) -> int | str:
    if isinstance(given, str) and given == word:
        return word
    return int(COUNT.parse(f'{option}, if not "{word}",', given))


EVERY_EPOCH = Cadence("every", 1)
LAST = Cadence("every", "last")
LOG_STEPS = Cadence("steps", "log")
