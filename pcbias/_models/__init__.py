"""The models: dense networks, the paper's CNNs, a user's own network, and Deep LDA."""

from typing import Any


def trainer_for(condition: Any, *arguments: Any, **more: Any) -> Any:  # moved
    return condition.part("model").trainer(condition, *arguments, **more)
