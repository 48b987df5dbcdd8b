"""Trains a block of members under one condition."""

import dataclasses
import io
import time
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from pcbias._base.version import provenance
from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.calling import seeded
from pcbias._data.prepare import Prepared
from pcbias._measurements._declaration import PlannedMeasurement, find_measurement
from pcbias._measurements._probe import Keys, Probe, Setup
from pcbias._measurements._timetable import Timetable
from pcbias._measurements.early_predictions import EARLY, early_steps
from pcbias._store.schemas import BlockResults
from pcbias._training.batches import Batches
from pcbias._training.device import apply_precision, device_name, set_up_process
from pcbias._training.record import SplitRecorder, learning_tables
from pcbias._training.samplers import Examples, order_for
from pcbias._training.seeds import Seeds
from pcbias._training.steps.autograd import on_examples
from pcbias._training.steps.fastest import fastest_step, replays
from pcbias._training.steps.learner import GathersRows
from pcbias._training.steps.replay import Replay

BLOW_UP = 1e6  # A loss this many times its start (or 1, if that is larger) has diverged.
_MOST_STEPS = 200  # In one call to a learner, so that progress shows.


class Ensemble:
    """Iterate over it to train, a step at a time, and then ask for `results`.

    Built-in networks train any number of members together, and a user's network or optimiser one.
    """

    def __init__(
        self,
        condition: Condition,
        data: Prepared,
        members: Sequence[int],
        device: str = "cpu",
        measurements: Sequence[PlannedMeasurement] = (),
    ) -> None:
        self._started = time.perf_counter()
        self._id = condition.identity(data.data_id)
        self._members, self._device = list(members), torch.device(device)
        self._seeds = [Seeds.of(condition, data.data_id, member) for member in members]
        apply_precision(condition, self._device)
        set_up_process()
        order = order_for(Examples.of(condition, data))
        self._timetable = Timetable.of(condition, order.size_in)
        # Under `steps`, its epochs are those that it comes to. They are no part of its id.
        self._condition = condition = dataclasses.replace(condition, epochs=self._timetable.epochs)
        model = condition.part("model")
        networks = [
            model.build(condition, data.shape, data.classes, seeds.initialisation(), device)
            for seeds in self._seeds
        ]
        with seeded(self._seeds[0].dropout(0)):  # A user's optimiser may draw as it is made.
            self.learner = fastest_step(networks, condition, data, self._device)

        self._x = {"train": self._tensor(data.x_train), "test": self._tensor(data.x_test)}
        labels = {"train": self._tensor(data.y_train), "test": self._tensor(data.y_test)}
        self._y = labels["train"]
        identity = torch.eye(data.classes).to(self._x["train"])
        self._batches = Batches(self._x["train"], labels["train"], data, condition, order)
        self._replay = None
        if replays(condition, len(data.y_train), self._device):
            self._replay = Replay(self.learner, self._batches, condition)
        seen = {"train": order.seen(self._seeds)}
        self._recorders = {
            split: SplitRecorder(split, y, identity[:, y], condition, seen.get(split))
            for split, y in labels.items()
        }
        self._diverged: dict[int, str] = {}
        self._setup = Setup(
            condition,
            data,
            self._x,
            labels,
            self._timetable,
            self._members,
            [on_examples(network) for network in networks],
            self._diverged,
            self._recorders["train"].margins,
            seen["train"],
        )
        self._probes = {m.name: m.probe(self._setup) for m in measurements if m.probe}
        if EARLY not in self._probes and early_steps(condition, self._timetable):
            early = find_measurement(EARLY)
            self._probes[EARLY] = early.probe(self._setup, early.cadence)
        self._epoch = 0
        self.between_epochs = False  # Whether a checkpoint can be taken now.

    def __iter__(self) -> Iterator[float]:
        """Train, and yield the share of the work that is done after steps and after each epoch."""
        ends = self._timetable.ends
        step = ends[self._epoch]
        if step == 0:
            self._seed(0)
            self._record_epoch(0)
        while self._epoch < self._condition.epochs and len(self._diverged) < len(self._members):
            self.between_epochs = False
            self._seed(self._epoch + 1)
            for step in self._train_epoch():
                if step < ends[self._epoch + 1]:  # The last waits until divergence is known.
                    self._observe(step)
                yield step / ends[-1]
            self._epoch += 1
            self._record_epoch(self._epoch)
            self.between_epochs = True
            yield step / ends[-1]

    def rehearse(self) -> None:
        """Try the measurements on the untrained networks."""
        for probe in self._probes.values():
            probe.rehearse(self.learner)

    def checkpoint(self) -> bytes:
        """All that is needed to go on. Random streams aren't saved: each epoch seeds its own.

        Raises `Unsaveable` for a user's network that keeps something which can't be saved.
        """
        assert self.between_epochs
        state = {
            "epoch": self._epoch,
            "seconds": time.perf_counter() - self._started,
            "diverged": self._diverged,
            "learner": self.learner.state(),
            "recorders": [recorder.state() for recorder in self._all_recorders()],
        }
        torch.save(state, buffer := io.BytesIO())
        return buffer.getvalue()

    @torch.no_grad()
    def restore(self, checkpoint: bytes) -> None:
        state = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
        self._epoch = state["epoch"]
        self._diverged.update(state["diverged"])  # In place, since the probes hold this dict.
        self._started -= state["seconds"]
        self.learner.restore(state["learner"])
        for recorder, saved in zip(self._all_recorders(), state["recorders"], strict=True):
            recorder.restore(saved)

    def results(self) -> BlockResults:
        """A row of `members` for each member, and the measurements of those that didn't diverge."""
        rows = [i for i, member in enumerate(self._members) if member not in self._diverged]
        tables = self._tables(rows) if rows else {}
        seconds, about = time.perf_counter() - self._started, provenance(device_name(self._device))
        return BlockResults.of(self._id, self._members, self._diverged, tables, seconds, about)

    def _train_epoch(self) -> Iterator[int]:
        """Yields the steps taken so far, at least wherever a probe reads the networks."""
        c, epoch, timetable = self._condition, self._epoch + 1, self._timetable
        first, length = timetable.ends[self._epoch], timetable.steps_in(epoch)
        rates = [c.lr_at(first + step, timetable.steps) for step in range(length)]
        if self._replay:
            self._replay.start(epoch, self._seeds, rates)
            for _, stop in self._stretches(first, length):
                self._replay.run_until(stop)
                yield first + stop
        elif isinstance(self.learner, GathersRows):
            rows = self._batches.rows(epoch, self._seeds)
            for start, stop in self._stretches(first, length):
                own = rows[:, start * c.batch_size : stop * c.batch_size]
                self.learner.take_steps(self._x["train"], self._y, own, rates[start:stop])
                yield first + stop
        else:
            batches = self._batches.epoch(epoch, self._seeds)
            for step, batch in zip(range(length), batches, strict=False):
                self.learner.step(*batch, rates[step])
                yield first + step + 1

    def _stretches(self, first: int, length: int) -> Iterator[tuple[int, int]]:
        """Cuts the epoch that follows step `first` into stretches that no probe interrupts."""
        start = 0
        for stop in range(1, length + 1):
            read = any(p.needs(self._timetable.moment(first + stop)) for p in self._probes.values())
            if read or stop in (length, start + _MOST_STEPS):
                yield start, stop
                start = stop

    def _seed(self, epoch: int) -> None:
        self.learner.seed(seeds.dropout(epoch) for seeds in self._seeds)

    def _all_recorders(self) -> list[SplitRecorder | Probe]:
        return [*self._recorders.values(), *self._probes.values()]

    def _tables(self, rows: list[int]) -> dict[str, pa.Table]:
        keys = Keys(self._id, [self._members[row] for row in rows])
        tables = learning_tables(self._recorders.values(), rows, keys, self._timetable.ends)
        return tables | {name: probe.table(rows, keys) for name, probe in self._probes.items()}

    def _observe(self, step: int) -> None:
        for probe in self._probes.values():
            probe.observe(self._timetable.moment(step), self.learner)

    def _record_epoch(self, epoch: int) -> None:
        softmax = self._condition.part("loss").softmax
        logits = self.learner.shifted_logits if softmax else self.learner.logits
        for split, recorder in self._recorders.items():
            recorder.record(logits(self._x[split]))
        first, loss = self._recorders["train"].losses[[0, -1]]
        for row in np.flatnonzero(~(np.abs(loss) < BLOW_UP * np.maximum(np.abs(first), 1.0))):
            reason = f"train loss was {loss[row]:.3g} after epoch {epoch}"
            self._diverged.setdefault(self._members[row], reason)
        self._observe(self._timetable.ends[epoch])

    def _tensor(self, array: np.ndarray) -> Tensor:
        with warnings.catch_warnings():  # Ray's arrays are read-only, and we only read them.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return torch.from_numpy(array).to(self._device)
