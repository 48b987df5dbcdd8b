"""The models: dense networks, the paper's CNNs, a user's own network, and Deep LDA."""

from typing import Any


class _Family:  # moved
    def __init__(self, condition: Any) -> None:
        self.model = condition.part("model")
        self.cost, self.extras = self.model.cost, self.model.extras

    def __hash__(self) -> int:
        return hash(self.model)

    def __eq__(self, other: Any) -> bool:
        return self.model is other.model

    def validate(self, condition: Any, data: Any) -> None:
        condition.check(data, 10**9)

    def warnings(self, conditions: Any, data: Any) -> Any:
        return [warning for c in conditions for warning in c.check(data, 10**9)]

    def try_out(self, conditions: Any, data: Any, rows: Any) -> Any:
        from pcbias._run.tryout import _try_loss

        for c in (c for c in conditions if c.classifier and not c.part("loss").built_in):
            _try_loss(c, data)
        own = {(c.model, c.transform, c.loss): c for c in conditions if not self.model.built_in}
        if not own:
            return []
        from pcbias._models.user_tryout import try_network

        return [warning for c in own.values() for warning in try_network(c, data, rows(c))]


family_of = _Family  # moved


def trainer_for(condition: Any, *arguments: Any, **more: Any) -> Any:  # moved
    return condition.part("model").trainer(condition, *arguments, **more)
