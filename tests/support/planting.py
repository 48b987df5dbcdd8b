"""Stores whose members are written with known results, and never trained.

    planted = Planted(tmp_path, analysis="whitening")
    planted.dataset("toy", examples=300)
    planted.ensemble(accessibility=scores, whiten="zca")  # [members, examples]
    planted.ensemble(train=accuracy, train_loss=losses)  # Each [members, epochs + 1]
    rows = planted.claims()

A member's accessibility and accuracy both come from one array of predictions, so they agree.
"""

import dataclasses

import numpy as np
import pyarrow as pa

from helpers import images
from pcbias._base.version import provenance
from pcbias._conditions.condition import NO_DATA_ID, NO_DATA_NAME, Condition
from pcbias._data.prepare import Preparer
from pcbias._measurements._declaration import find_measurement
from pcbias._store.adding_data import add_dataset
from pcbias._store.conditions import condition_row
from pcbias._store.schemas import SPLITS, BlockResults, build
from pcbias._store.store import Store
from pcbias.analysis._claims.experiment import find
from pcbias.analysis._report.assessment import assess
from pcbias.analysis._tables.evidence import Evidence
from pcbias.analysis._tables.study import find_studies

MEMBERS, EPOCHS = 6, 20  # Unless the arrays or the settings say otherwise.


class Planted:
    """One sweep in a store. Ensembles go on the latest `dataset`."""

    def __init__(self, folder, analysis="loc", sweep="planted", seed=0):
        self.store, self.rng = Store(str(folder), create=True), np.random.default_rng(seed)
        self.data = None
        self._analysis, self._sweep, self._asked = analysis, sweep, []

    def dataset(self, name="toy", examples=300, classes=2, **columns):
        """Random vectors, with a third as many to test on, and labels that take turns.

        `name` may be a `Dataset` instead. `columns` replace those of `examples` on the training
        split, where a masked value is null.
        """
        self.data = name
        if isinstance(name, str):
            data = images(examples, shape=(48, 1, 1), seed=list(name.encode()))
            self.data = dataclasses.replace(
                data,
                name=name,
                y_train=np.arange(examples) % classes,
                y_test=np.arange(len(data.y_test)) % classes,
                classes=tuple(map(str, range(classes))),
            )
        add_dataset(self.store, Preparer(self.data))
        if columns:
            table = self.store.table("examples", self.data.id)
            for key, values in columns.items():
                both = np.ma.asarray(values).tolist() + table[key][len(values) :].to_pylist()
                place = table.schema.get_field_index(key)
                table = table.set_column(place, key, pa.array(both, table[key].type))
            self.store.replace("examples", self.data.id, table)

    def example(self, column):
        """A column of `examples`, on the training split."""
        values = self.store.table("examples", self.data.id)[column].to_numpy()
        return values[: len(self.data.y_train)]

    def ensemble(
        self,
        accessibility=None,
        train=None,
        test=None,
        train_loss=None,
        *,
        labels_seen=None,
        measured=None,
        amplified_variance=None,
        members=MEMBERS,
        parameters=None,
        **settings,
    ):
        """Store a condition's classifiers, and return its id.

        `accessibility` [members, examples] is rounded to whole epochs. `train` and `test` are
        accuracies [members, epochs + 1], rounded to whole examples. Given `train` too, the
        accessibility only sets the order in which examples are learned. What isn't given is a
        steady run's. `measured` has columns by measurement's name, as `member_rows` takes them.
        """
        curves = [each for each in (train, test, train_loss) if each is not None]
        members = next((len(a) for a in (accessibility, *curves) if a is not None), members)
        epochs = curves[0].shape[1] - 1 if curves else EPOCHS
        condition = Condition.of(parameters or {}, **{"epochs": epochs} | settings)
        id, epochs = condition.identity(self.data.id), condition.epochs
        if train is None and accessibility is not None:
            on_train = self._with_accessibility(accessibility, epochs)
        else:
            train = self.rising(0.85, members, epochs) if train is None else train
            on_train = self._with_accuracy(train, len(self.data.y_train), accessibility)
        test = self.rising(0.75, members, epochs) if test is None else test
        correct = on_train, self._with_accuracy(test, len(self.data.y_test))
        labels = self.data.y_train if labels_seen is None else labels_seen, self.data.y_test
        losses = [self.falling(left, members, epochs) for left in (0.4, 0.7)]
        losses[0] = losses[0] if train_loss is None else train_loss
        splits = [
            _learning_tables(id, *each)
            for each in zip(SPLITS, correct, losses, labels, strict=True)
        ]
        tables = {name: pa.concat_tables(split[name] for split in splits) for name in splits[0]}
        for name, columns in (measured or {}).items():
            tables[name] = member_rows(find_measurement(name).probe.schema, id, **columns)
        return self.commit(condition, members, tables, amplified_variance)

    def commit(self, condition, members, tables, amplified_variance=None):
        """Store any condition's members with these tables, and add it to the sweep."""
        data = (self.data.name, self.data.id) if condition.uses_data else (NO_DATA_NAME, NO_DATA_ID)
        id = condition.identity(data[1])
        assert not self.store.has("conditions", id), "The store would keep the earlier members."
        self.store.add(
            "conditions",
            id,
            lambda: condition_row(condition, *data, amplified_variance=amplified_variance),
        )
        asked = {"sweep": self._sweep, "condition": id, "analysis": self._analysis}
        self._asked.append(asked | {"members": members, "measurements": sorted(tables)})
        self.store.add_sweep(self._sweep, self._asked)
        results = BlockResults.of(id, range(members), {}, tables, 1.0, provenance("cpu"))
        self.store.commit(results)
        return id

    def claims(self):
        """The scoreboard's rows that rest on some ensemble, from the store as it is on disk."""
        store = Store(self.store.location)
        inventory = store.inventory()
        assert not inventory.damaged
        found = (
            assess(find(study.analysis), Evidence(store, study, inventory))
            for study in find_studies(store)
        )
        return [row for assessment in found for row in assessment.claims if row["conditions"]]

    def accuracy(self, curve, members=MEMBERS):
        """[members, epochs + 1]: chance, and then this curve, a little apart in each member."""
        offsets = self.rng.permutation(np.linspace(-0.003, 0.003, members))[:, None]
        return np.insert(curve + offsets, 0, 1 / len(self.data.classes), axis=1)

    def rising(self, last, members=MEMBERS, epochs=EPOCHS):
        return self.accuracy(np.linspace(last, 0.6, epochs)[::-1], members)

    def falling(self, left, members=MEMBERS, epochs=EPOCHS):
        """Cross-entropy [members, epochs + 1], from chance down to about this share of it."""
        shares = left * self.rng.uniform(0.95, 1.05, (members, 1))
        return np.log(len(self.data.classes)) * shares ** np.linspace(0, 1, epochs + 1)

    def _with_accessibility(self, scores, epochs):
        """Predictions [members, epochs + 1, examples]. Later epochs are more often correct."""
        members, examples = scores.shape
        keys = 4 * self.rng.random((members, epochs, examples))
        keys -= np.linspace(0, 1, epochs)[:, None]
        correct = keys.argsort(axis=1).argsort(axis=1) < np.round(scores * epochs)[:, None]
        untrained = self.rng.random((members, 1, examples)) < 1 / len(self.data.classes)
        return np.concatenate([untrained, correct], axis=1)

    def _with_accuracy(self, accuracy, examples, ease=None):
        """Predictions [members, epochs + 1, examples], correct on each member's easiest ones."""
        if ease is None:
            ease = np.linspace(0, 3, examples) + self.rng.normal(size=(len(accuracy), examples))
        places = (-ease).argsort(axis=1).argsort(axis=1)
        return places[:, None] < np.round(accuracy * examples)[:, :, None]


def member_rows(schema, id, **columns):
    """A table from columns that broadcast to [members, rows of a member], before any list axes."""
    arrays = {key: np.asarray(value) for key, value in columns.items() if value is not None}
    shape = np.broadcast_shapes(*(array.shape[:2] for array in arrays.values()))
    arrays["member"] = np.arange(shape[0])[:, None]
    flat = {
        key: np.broadcast_to(array, shape + array.shape[2:]).reshape(-1, *array.shape[2:])
        for key, array in arrays.items()
    }
    text = {key: value for key, value in columns.items() if isinstance(value, str)}
    return build(schema, shape[0] * shape[1], condition=id, **columns | flat | text)


def _learning_tables(id, split, correct, loss, labels):
    epoch, scores = np.arange(correct.shape[1]), correct[:, 1:].mean(axis=1)
    confidence = 0.1 + 0.8 * scores  # The mean of 0.9 where it is correct and 0.1 where it isn't.
    by_epoch = {"split": split, "epoch": epoch}
    return {
        "predictions": member_rows("predictions", id, **by_epoch, correct=correct),
        "curves": member_rows(
            "curves", id, **by_epoch, step=epoch, loss=loss, accuracy=correct.mean(axis=2)
        ),
        "accessibility": member_rows(
            "accessibility",
            id,
            split=split,
            example=np.arange(len(labels)),
            label=labels,
            accessibility=scores,
            confidence=confidence,
            variability=0.8 * np.sqrt(scores * (1 - scores)),
            margin=np.log(9) * (2 * scores - 1),
            el2n=np.sqrt(2) * (1 - confidence),
        ),
    }
