"""Records a training loop of the user's own into a store."""

import contextlib
import functools
import math
import os
import time
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from torch import Tensor, cuda, distributed, nn
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader

from pcbias._base.environment import location_or_default
from pcbias._base.errors import InputError
from pcbias._base.version import provenance
from pcbias._conditions.condition import DEFAULT_EXPERIMENT, Condition
from pcbias._conditions.data import Data
from pcbias._conditions.grid import MAX_MEMBERS, checked_name
from pcbias._conditions.rules import COUNT, WHOLE
from pcbias._data.prepare import Preparer
from pcbias._measurements._declaration import Measurement
from pcbias._recorder.dataset import as_dataset, checked_data, class_order, sources_by_split
from pcbias._recorder.history import History, readings_of
from pcbias._recorder.logged import logged_outputs
from pcbias._recorder.measuring import Loop, Measuring
from pcbias._recorder.model import (
    Arguments,
    Inputs,
    checked_model,
    device_of,
    evaluating,
    forward,
    model_source,
    on_card,
    recorded_settings,
    weights_digest,
)
from pcbias._recorder.split import Split, is_distributed
from pcbias._recorder.undo import Undo
from pcbias._store.adding_data import add_dataset
from pcbias._store.conditions import condition_row
from pcbias._store.runs import RunLog
from pcbias._store.schemas import BlockResults
from pcbias._store.store import Store
from pcbias._training.device import asks_for_gpu

_AUGMENTED = (
    "The inputs differ from one pass to the next, as if transformed at random, so the scores are "
    "noisier. Give the Recorder a fixed copy of the examples, without augmentation."
)
_NAMED = 5  # The most examples that a warning names.
_GUESSED = (
    "The model's outputs never left the range from 0 to 1, so they are read as a sigmoid's "
    'probabilities. To say what they are, give outputs="probabilities" or outputs="logits".'
)
_MOSTLY_HELD = (
    "The run stopped before half of its epochs, so its last answers make up most of its "
    "accessibility. Set epochs near the length of your longest run."
)


class Recorder:
    """Records one network as a member of the sweep `name`. Make it before training starts.

    `data` is `Data(train, test=test)`, each a torch Dataset, a DataLoader or an (inputs, labels)
    pair, with the inputs as the model takes them. Call `record()` after each of the `epochs`: the
    last call stores the member. A loop that may stop early calls `finish()` when it ends.

    Runs with the same name, `config`, layers, data and epochs form one ensemble, and take the next
    free number in it unless `member` gives one. `outputs` says what the model returns, which is
    otherwise inferred from its values. `measure` lists functions under `@pcbias.measurement`.

    With `model=None`, it takes outputs that were logged elsewhere: `record(train=..., test=...)`.
    """

    _is_copy = False

    def __init__(
        self,
        model: nn.Module | None,
        data: Data | DataLoader[Any],
        *,
        name: str,
        epochs: int,
        member: int | None = None,
        config: Mapping[str, object] | None = None,
        store: str | os.PathLike[str] | None = None,
        outputs: Literal["logits", "probabilities"] | None = None,
        measure: Sequence[Measurement] | Measurement = (),
    ) -> None:
        self._started = time.perf_counter()
        checked_name(name)
        self._name, self._logged = name, model is None
        self._model = nn.Identity() if model is None else checked_model(model)
        self._measuring = Measuring(name, measure, has_model=not self._logged)
        self._epochs, self._member = COUNT.parse("epochs", epochs), _checked_member(member)
        self._readings, data = readings_of(outputs), checked_data(data)
        arguments = Arguments(self._model)
        self._splits = {key: Split(each, arguments) for key, each in sources_by_split(data).items()}
        self._needs_card = False
        inputs = {} if self._logged else self._first_call(arguments)
        with Undo(self._users_data) as undo:
            for split in self._splits.values():
                split.scan(undo.seed)
            undo.seed()  # Every run must find the same data, to join the same ensemble.
            self._dataset = dataset = as_dataset(data, self._splits)

        feeding = {
            "keywords": arguments.unnamed(inputs),
            "one at a time": any(split.is_reordered for split in self._splits.values()),
        }
        settings = recorded_settings(model, name, config or {}, feeding)
        condition = Condition.unchecked(settings | {"epochs": self._epochs})
        self._id = condition.identity(dataset.id)
        source = "" if model is None else model_source(model, self._measuring.functions)
        self._log = RunLog(name, {dataset.id: data}, source, command=None)
        self._loop = Loop(condition, dataset.id, [self._model], self._splits)

        self._width: int | None = None  # Of the outputs. The first ones start the history.
        self._diverged = self._stopped = ""  # Why, once it has.
        self._replica: dict[str, str] = {}  # In a process group: the rank, and its weights' digest.
        self._warned: set[str] = set()
        if not self._logged:
            self._add(self._outputs())
            self._warn()

        self._store = Store(location_or_default(store), create=True)
        self._register(condition)
        message = (
            f"A run of {name} wasn't stored: record() needs {epochs} calls. "
            "If the loop may stop early, call finish() after it."
        )
        self._unfinished = weakref.finalize(self, warnings.warn, message)

    def record(self, *, train: Any = None, test: Any = None, untrained: bool = False) -> None:
        """Record which examples are correct. The model, data and generators stay as they were.

        With no model, give each split's outputs [examples, classes], in the order of the data. If
        the first call has `untrained=True`, it is epoch 0, which otherwise has no right answers.
        """
        self._refuse_if_copy()
        given = {key: rows for key, rows in (("train", train), ("test", test)) if rows is not None}
        if (given or untrained) and not self._logged:
            raise InputError("This Recorder calls its model. To give outputs, make it with None.")
        if untrained and self._width:
            raise InputError("Only the first record can be of the untrained network.")
        if self._epoch == self._epochs:
            done = f"All {self._epochs} epochs are recorded"
            done = f"This run {self._stopped}, and is finished" if self._stopped else done
            raise InputError(f"{done}. Make a Recorder for each run.")
        outputs = logged_outputs(given, self._splits, self._width) if self._logged else None
        self._add(outputs or self._outputs(), untrained)
        if self._history.epoch == self._epochs:
            self._commit()
        else:
            self._measuring.remember(self._model)
        self._warn()

    def finish(self) -> None:
        """Store a run that stopped early. Its last record stands for each of the remaining epochs.

        It does nothing if the run is stored already. If storing failed, it tries again.
        """
        self._refuse_if_copy()
        if (last := self._epoch) == 0:
            raise InputError("No epoch is recorded. Call record() after each, and then finish().")
        if last < self._epochs:
            self._stopped = f"stopped after epoch {last} of {self._epochs}"
            self._history.hold_until(self._epochs)
            if self._measuring.names:
                with Undo((), self._model):
                    self._measuring.recall(self._model)
                    for epoch in range(last + 1, self._epochs + 1):
                        self._measure(epoch)
        if self._unfinished.alive:
            self._commit()
        if 2 * last < self._epochs and not self._diverged:
            warnings.warn(_MOSTLY_HELD, stacklevel=2)
        self._warn()

    def __getstate__(self) -> dict[str, bool]:
        """A model that holds its Recorder can be copied or saved. The data and records stay out."""
        return {"_is_copy": True}

    def _refuse_if_copy(self) -> None:
        if self._is_copy:
            raise InputError(
                "This is a copy of a Recorder, and it holds no run. Use the original, or make a "
                "Recorder for the copied model in the process that trains it."
            )

    @property
    def _epoch(self) -> int:
        return self._history.epoch if self._width else 0

    @property
    def _users_data(self) -> list[object]:
        return [split.users_objects for split in self._splits.values()]

    def _first_call(self, arguments: Arguments) -> Inputs:
        """Call the model on one batch, which builds its lazy layers. Returns the inputs it took."""
        model, split = self._model, self._splits["train"]
        while True:
            with Undo(split.users_objects):
                inputs, _ = split.batch(0, split.batch_size)
            # Lazy weights must stay and advance the generator, or the next run would draw the same.
            lazy = any(map(is_lazy, (*model.parameters(), *model.buffers())))
            undo = contextlib.nullcontext if lazy else lambda: Undo(split.users_objects, model)
            try:
                with self._where_it_runs(), undo(), evaluating(model):
                    forward(model, inputs)
            except Exception as error:
                may_move = device_of(model).type == "cpu" and not self._needs_card
                if may_move and asks_for_gpu(error) and cuda.is_available():
                    self._needs_card = True
                elif isinstance(error, TypeError):
                    arguments.withdraw(inputs, error)
                else:
                    raise
            else:
                return inputs

    def _where_it_runs(self) -> contextlib.AbstractContextManager[None]:
        """A trainer may move the model to its card later, and it may be unable to run elsewhere."""
        return on_card(self._model) if self._needs_card else contextlib.nullcontext()

    def _outputs(self) -> dict[str, Tensor]:
        """[examples, outputs] on each split."""
        with self._where_it_runs(), Undo(self._users_data, self._model), evaluating(self._model):
            call = functools.partial(forward, self._model)
            return {name: split.outputs(call) for name, split in self._splits.items()}

    def _register(self, condition: Condition) -> None:
        """Describe the data, the condition and the sweep in the store."""
        store, dataset = self._store, self._dataset
        if self._member is not None and store.holds_recorded(self._id, self._member):
            raise InputError(
                f"Member {self._member} of this run is in {store.location} already. "
                "Give another member, or another name or config if the training has changed."
            )
        add_dataset(store, Preparer(dataset))
        row = condition_row(condition, dataset.name, dataset.id)
        store.add("conditions", self._id, lambda: row)
        # Members may be numbered by their seeds, so the sweep asks for no particular count.
        asked = {"sweep": self._name, "condition": self._id, "members": 0}
        asked |= {
            "analysis": DEFAULT_EXPERIMENT,
            "measurements": [*condition.part("model").records, *self._measuring.names],
        }
        store.add_sweep(self._name, [asked])

    def _add(self, outputs: dict[str, Tensor], untrained: bool = True) -> None:
        """`untrained` says whether these are of epoch 0, if they are the first."""
        if not self._width:
            order = class_order(self._dataset, self._splits, max(2, outputs["train"].shape[1]))
            self._history = History(self._loop.condition, self._dataset, order, self._readings)
            if not untrained:
                self._history.add_no_answers()
        self._history.add(outputs)
        self._width = outputs["train"].shape[1]
        # Ranks that train one network have the same weights, but may differ in their buffers.
        if is_distributed() and not self._logged and (weights := weights_digest(self._model)):
            self._replica = {"rank": str(distributed.get_rank()), "weights": weights}
        if not (math.isfinite(loss := self._history.train_loss) or self._diverged):
            self._diverged = f"train loss was {loss} after epoch {self._history.epoch}"
        self._measure(self._history.epoch)

    def _measure(self, epoch: int) -> None:
        if self._measuring.names and not self._diverged:
            with self._where_it_runs(), Undo(self._users_data, self._model):
                self._measuring.take(self._loop, epoch)

    def _warn(self) -> None:
        """Warn of what the latest pass showed, but of each kind only once in a run."""
        found = {fault: fault for fault in self._measuring.faults}
        if not self._logged and any(split.is_random for split in self._splits.values()):
            found["augmented"] = _AUGMENTED
        if self._diverged:
            found["diverged"] = f"The run will be stored as diverged: {self._diverged}."
        elif rows := self._history.not_finite:
            names = self._dataset.example_names("test")
            more = f" and {len(rows) - _NAMED:,} more" if len(rows) > _NAMED else ""
            found["not finite"] = (
                f"At epoch {self._history.epoch}, the model's output isn't finite for "
                f"{', '.join(names[row] for row in rows[:_NAMED])}{more}. Such an answer counts as "
                "wrong, and the test loss is NaN. Check these inputs, or leave them out."
            )
        for kind, message in found.items():
            if kind not in self._warned:
                self._warned.add(kind)
                warnings.warn(message, stacklevel=3)

    def _commit(self) -> None:
        """Warnings come last, so that one which is raised as an error loses nothing."""
        tables = self._history.tables(self._id)
        tables |= {} if self._diverged else self._measuring.tables(self._id)
        reasons, kept = ({0: self._diverged}, {}) if self._diverged else ({}, tables)
        seconds, device = time.perf_counter() - self._started, str(device_of(self._model))
        results = BlockResults.of(self._id, [0], reasons, kept, seconds, provenance(device))
        if self._stopped and not self._diverged:
            results.members[0]["reason"] = self._stopped
        with self._store.logging(self._log):
            number, repeated = self._store.commit_recorded(
                results, self._member, replica=self._replica, curves=tables["curves"]
            )
        self._unfinished.detach()
        self._store.unify_columns(kept)
        if repeated:
            message = (
                f"This run of {self._name} is identical to its member {number}, so it isn't "
                "stored again: copies would inflate LOC. Give each run a seed of its own."
            )
            added = " That member gains any of these measurements that it lacked."
            warnings.warn(message + added * bool(self._measuring.names), stacklevel=3)
        elif self._member not in (None, number):
            message = f"Another run has stored member {self._member}, so this one is {number}."
            warnings.warn(message, stacklevel=3)
        if self._history.is_guessed_sigmoid and not self._diverged:
            warnings.warn(_GUESSED, stacklevel=3)


def _checked_member(member: object) -> int | None:
    number = None if member is None else WHOLE.parse("member", member)
    if (number or 0) >= MAX_MEMBERS:
        raise InputError(f"member counts the runs from 0, and must be under {MAX_MEMBERS:,}.")
    return number
