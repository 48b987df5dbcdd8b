"""Records a training loop of the user's own into a store."""

import math
import os
import time
import warnings
import weakref
from collections.abc import Mapping
from typing import Any, Literal

from torch import Tensor, distributed, nn
from torch.utils.data import DataLoader

from pcbias._base.defaults import location_or_default
from pcbias._base.errors import InputError
from pcbias._conditions.data import Data
from pcbias._conditions.grid import checked_name
from pcbias._conditions.rules import COUNT
from pcbias._conditions.settings import Condition
from pcbias._recorder import dataset as described
from pcbias._recorder import model as network
from pcbias._recorder.arguments import Arguments
from pcbias._recorder.history import History, readings_of
from pcbias._recorder.loaders import is_distributed
from pcbias._recorder.member import Member, checked_number
from pcbias._recorder.splits import Split
from pcbias._recorder.state import Snapshot
from pcbias._store.store import Store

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
    otherwise told from its values.
    """

    _is_copy = False

    def __init__(
        self,
        model: nn.Module,
        data: Data | DataLoader[Any],
        *,
        name: str,
        epochs: int,
        member: int | None = None,
        config: Mapping[str, object] | None = None,
        store: str | os.PathLike[str] | None = None,
        outputs: Literal["logits", "probabilities"] | None = None,
    ) -> None:
        self._started = time.perf_counter()
        checked_name(name)
        self._model, self._epochs = network.checked(model), COUNT.parse("epochs", epochs)
        number, readings = checked_number(member), readings_of(outputs)
        data, arguments = described.checked(data), Arguments(model)
        self._splits = {
            key: Split(each, arguments) for key, each in described.sources(data).items()
        }
        splits = self._splits.values()
        inputs = network.try_out(model, self._splits["train"], arguments)
        with Snapshot([split.users_objects for split in splits]) as snapshot:
            for split in splits:
                split.survey(snapshot.seed)
            snapshot.seed()  # Every run must find the same data, to join the same ensemble.
            dataset = described.load(data, self._splits)
        feeding = {
            "keywords": arguments.unnamed(inputs),
            "one at a time": any(split.is_reordered for split in splits),
        }
        condition = Condition(
            model=network.describe(model, name, config or {}, feeding), epochs=self._epochs
        )

        untrained = network.read_outputs(model, self._splits)
        order = described.class_order(dataset, self._splits, max(2, untrained["train"].shape[1]))
        self._history = History(condition, dataset, order, readings)
        self._diverged = self._stopped = ""
        self._replica: dict[str, str] = {}
        self._dataset, self._warned = dataset, set[str]()
        self._add(untrained)
        self._warn()

        opened = Store(location_or_default(store), create=True)
        self._member = Member(opened, name, condition, dataset, number)
        message = (
            f"A run of {name} wasn't stored: record() needs {epochs} calls. "
            "If the loop may stop early, call finish() after it."
        )
        self._unfinished = weakref.finalize(self, warnings.warn, message)

    def record(self) -> None:
        """Read which examples are correct. The model, data and generators stay as they were."""
        self._refuse_if_copy()
        if self._history.epoch == self._epochs:
            done = f"All {self._epochs} epochs are recorded"
            done = f"This run {self._stopped}, and is finished" if self._stopped else done
            raise InputError(f"{done}. Make a Recorder for each run.")
        self._add(network.read_outputs(self._model, self._splits))
        if self._history.epoch == self._epochs:
            self._commit()
        self._warn()

    def finish(self) -> None:
        """Store a run that stopped early. Its last record stands for each of the remaining epochs.

        It does nothing if the run is stored already. If storing failed, it tries again.
        """
        self._refuse_if_copy()
        if (last := self._history.epoch) == 0:
            raise InputError("No epoch is recorded. Call record() after each, and then finish().")
        if last < self._epochs:
            self._stopped = f"stopped after epoch {last} of {self._epochs}"
            self._history.hold_until(self._epochs)
        if self._unfinished.alive:
            self._commit()
        if 2 * last < self._epochs and not self._diverged:
            warnings.warn(_MOSTLY_HELD, stacklevel=2)

    def __getstate__(self) -> dict[str, bool]:
        """A model that holds its Recorder can be copied or saved. The data and records stay out."""
        return {"_is_copy": True}

    def _refuse_if_copy(self) -> None:
        if self._is_copy:
            raise InputError(
                "This is a copy of a Recorder, and it holds no run. Use the original, or make a "
                "Recorder for the copied model in the process that trains it."
            )

    def _add(self, outputs: dict[str, Tensor]) -> None:
        self._history.add(outputs)
        # Ranks that train one network have the same weights, but may differ in their buffers.
        if is_distributed() and (weights := network.weights_digest(self._model)):
            self._replica = {"rank": str(distributed.get_rank()), "weights": weights}
        if not (math.isfinite(loss := self._history.train_loss) or self._diverged):
            self._diverged = f"train loss was {loss} after epoch {self._history.epoch}"

    def _warn(self) -> None:
        """Of what the latest pass showed, each kind once in a run."""
        found = {}
        if any(split.is_random for split in self._splits.values()):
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
        warning = self._member.commit(
            self._history,
            diverged=self._diverged,
            stopped=self._stopped,
            seconds=time.perf_counter() - self._started,
            device=str(network.device_of(self._model)),
            replica=self._replica,
        )
        self._unfinished.detach()
        if warning:
            warnings.warn(warning, stacklevel=3)
        if self._history.guessed and not self._diverged:
            warnings.warn(_GUESSED, stacklevel=3)
