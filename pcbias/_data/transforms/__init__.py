"""What is done to the inputs and the labels before training.

Inputs are standardised, and then go through the user's transform and the built-in ones, in turn.
Each is fitted on the training split alone, as the ones before it have left that split.
"""

from dataclasses import dataclass

from pcbias._conditions.naming import format_value
from pcbias._conditions.rules import Value
from pcbias._conditions.settings import Condition
from pcbias._conditions.transform import Transform
from pcbias._conditions.user_code.code import UserCode, short_name
from pcbias._data.transforms import amplify, whiten

# In the order of application. A built-in transform's parameters are named for settings, and it is
# applied wherever all of those have an effect.
BUILT_IN = (whiten.whiten, amplify.amplify, amplify.amplify_to)


@dataclass(frozen=True)
class Step:
    """One transform of a condition. Equal steps do the same thing, so they are the cache's key."""

    label: str
    arguments: tuple[tuple[str, Value], ...]
    training_only: bool

    def __str__(self) -> str:
        given = ", ".join(f"{key}={format_value(value)}" for key, value in self.arguments)
        return f"{short_name(self.label)}({given})"

    def transform(self) -> Transform:
        if isinstance(self.label, UserCode):
            return Transform(self.label.load())
        return next(each for each in BUILT_IN if each.name == self.label)


def steps_of(condition: Condition) -> tuple[Step, ...]:
    settings, steps = condition.settings(), []
    if condition.transform != "none":
        own = condition.parameters
        training_only = bool(own.pop("training_only", False))
        steps.append(Step(condition.transform, tuple(own.items()), training_only))
    for each in BUILT_IN:
        if each.parameters.keys() <= settings.keys():
            arguments = tuple((key, settings[key]) for key in each.parameters)
            steps.append(Step(each.name, arguments, each.training_only))
    return tuple(steps)
