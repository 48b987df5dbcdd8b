"""The third stage: train the members that the store lacks, in this process or under Ray."""

import operator
from dataclasses import dataclass

from pcbias._base.errors import InputError
from pcbias._base.words import size
from pcbias._conditions.naming import describe
from pcbias._data import memory
from pcbias._run.ensemble import PlannedEnsemble
from pcbias._run.execution import Execution, FollowUp
from pcbias._run.head import Head
from pcbias._run.plan import Plan
from pcbias._run.prepare import Work
from pcbias._run.ray import cluster


@dataclass(frozen=True)
class Executor:
    """Where a run trains: in this process, on a cluster, or else on a Ray of its own."""

    how: Execution
    address: str | None  # The cluster's.

    @classmethod
    def of(cls, plan: Plan, how: Execution, dry_run: bool = False) -> "Executor":
        """Raises if there is no cluster to join, and the plan doesn't fit this machine."""
        address = None if how.inline else cluster.cluster_address()
        if address is None:
            _fit_this_machine(plan)
        if address is None and not dry_run:  # A dry run may be of a sweep for a GPU elsewhere.
            on_gpu = cluster.may_have_gpu()
            for ensemble in plan.ensembles:
                ensemble.condition.check_device(on_gpu)
        return cls(how, address)

    def ready(self, work: Work) -> Work:
        """Do here what training must wait for. Under Ray, that is as little as it can be."""
        if self.address and work.ensembles:
            return work
        work.embed()
        work.announce_pcs()
        if self.how.inline or not work.ensembles:
            return work.describe()
        # A fault in the user's code then shows without waiting for Ray to start.
        return work.describe() if work.needs_rehearsal else work

    def train(self, work: Work, head: Head, follow_up: FollowUp) -> Work:
        """Hand every block's messages to the head, and return the work as it was described."""
        how, address = self.how, self.address
        if work.ensembles and not how.inline:
            head.meter.stage(f"Joining Ray at {address}" if address else "Starting Ray")
            with cluster.connected(address, head.warn):
                from pcbias._run.ray import executor  # Only now are Ray's switches set.

                return executor.train(work, head, bool(address), how, follow_up)
        if work.ensembles:
            from pcbias._run import inline  # It imports torch, which a Ray head can do without.

            head.on_complete = lambda ensemble: follow_up(ensemble, operator.call)
            inline.train(work, head, how.checkpoint_every)
        work.score_examples(how.neighbours)
        return work


def _fit_this_machine(plan: Plan) -> None:
    def needed(ensemble: PlannedEnsemble) -> float:
        cost = ensemble.cost
        # A member's measurements stay in memory until it is committed.
        measured = sum(each.disk(cost) for each in ensemble.measurements)
        return cost.memory + cost.shared_memory + measured

    largest, limit = max(plan.ensembles, key=needed), memory.limit()
    if needed(largest) > limit:
        name = describe(largest.condition, plan.axes)
        raise InputError(
            f"One member of {name} needs {size(needed(largest))}, and this machine has "
            f"{size(limit)}. Lower width, depth, batch_size or epochs, measure at fewer steps, or "
            "use --subsample."
        )
