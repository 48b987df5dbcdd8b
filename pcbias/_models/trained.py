"""Builds a member's network again, and gives it the weights that were stored."""

from torch import nn

from pcbias._base.credentials import REMOVED
from pcbias._base.errors import InputError
from pcbias._base.words import spans
from pcbias._conditions.condition import Condition
from pcbias._conditions.rules import WHOLE
from pcbias._measurements import weights
from pcbias._store.store import Store
from pcbias._training.seeds import Seeds
from pcbias._training.steps.autograd import on_examples


def trained_network(store: Store, id: str, condition: Condition, member: int) -> nn.Module:
    member, table = WHOLE.parse("member", member), "weights"
    if member not in (stored := store.inventory().measured(id, [table])):
        remedy = 'Run its sweep with measure=["weights"], at the default cadence'
        if stored:
            remedy = f"They are stored for {spans(stored)}"
        elif not condition.classifier:
            remedy = "They are kept only of classifiers that pcbias trains"
        raise InputError(f"Member {member} of condition {id} has no stored weights. {remedy}.")
    if removed := [key for key, value in condition.further if REMOVED in str(value)]:
        raise InputError(
            f"{removed[0]} looked like a credential, so the store doesn't have its value. Read it "
            "from the environment in your function, or rename it, and train again."
        )
    data_id = store.conditions([id])[id]["data_id"]
    data = store.datasets()[data_id]
    # From the member's own seed, so that whatever it draws and doesn't save is the same too.
    rng = Seeds.of(condition, data_id, member).initialisation()
    built = condition.part("model").build(
        condition, tuple(data["shape"]), len(data["classes"]), rng
    )
    network = on_examples(built).eval()
    weights.load(network, *store.read_members(table, id, [member]))
    return network
