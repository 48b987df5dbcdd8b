"""Makes a `Dataset` from a reader's parts. Only the examples that it chooses are decoded."""

import hashlib
from collections.abc import Sequence

import numpy as np

from pcbias._base.errors import InputError
from pcbias._base.words import count
from pcbias._conditions.data import Data
from pcbias._data import selection
from pcbias._data.dataset import Dataset, Draw
from pcbias._data.encoders.dataset import EncodedDataset
from pcbias._data.encoders.originals import read_originals
from pcbias._data.gather import Chosen, gather
from pcbias._data.readers.features import lined_up, without_row_numbers
from pcbias._data.readers.files import some
from pcbias._data.readers.labels import misspellings, no_labels, number_classes
from pcbias._data.readers.part import Numbers, Part, Texts, complete
from pcbias._data.relabel import LEFT_OUT, Corrections

Splits = list[np.ndarray]  # The training and the test rows, of all the parts end to end.
_PROBED = 8  # Rows whose inputs tell one source of draws from another.


def assemble(name: str, parts: Sequence[Part], data: Data, as_given: bool = False) -> Dataset:
    """Chooses the classes, the test split and the subsample, and then corrects the labels.

    With `as_given`, every label is a class and every column an input, as in a recorded loop.
    """
    corrections = Corrections(data) if data.relabel else None
    parts = lined_up(parts)
    parts = parts if as_given or data.columns else without_row_numbers(parts)
    parts = [complete(part, data.drop_incomplete)[0] for part in parts]
    parts = parts if as_given or data.classes else _without_unlabelled(parts, data.drop_incomplete)
    notes = [note for part in parts for note in part.notes]
    summary = [*_described(parts[0]), *(line for part in parts for line in part.summary)]
    labels, classes = number_classes(parts)
    test = np.concatenate([part.test for part in parts])
    if not as_given:
        labels, classes = _without_typos(parts, labels, classes, test, data, notes)
    kept = selection.find_classes(_wanted(data, parts, classes), classes)
    rows = np.flatnonzero(np.isin(labels, kept))
    if len(kept) < 2:
        raise InputError(
            f"{parts[0].origin}: it has a single class, {classes[kept[0]]!r}. "
            "Classification needs two or more."
        )
    if drawn := not test[rows].any():
        test[rows] = selection.hold_out(labels[rows])
        summary.append(
            f"no test split was found, so a seeded stratified {selection.TEST_SHARE:.0%} "
            "was held out."
        )
    splits = [rows[~test[rows]], rows[test[rows]]]
    _check_splits(parts, labels, classes, *splits)
    sizes = np.bincount(labels)
    if single := [classes[label] for label in kept if sizes[label] == 1]:
        notes.append(f"check the classes that have a single example: {some(single)}.")
    draw, groups = None, _groups(parts)
    if data.subsample:
        selection.check_subsample(data.subsample, len(kept))
    if data.subsample and data.subsample < max(map(len, splits)):
        # These rows are of the first draw, whichever this one is.
        few = splits[0][selection.subsample(labels[splits[0]], data.subsample, 0)][:_PROBED]
        pool = _pool(data, labels, test, _by_part(parts, few), corrections)
        draw = Draw(pool, data.subsample_seed)
    elif data.subsample_seed:
        raise InputError(
            f"{name}: subsample_seed draws another subsample, so give a --subsample of under its "
            f"{len(splits[0]):,} training examples."
        )
    if data.subsample:
        size, seed = data.subsample, data.subsample_seed
        splits = [split[selection.subsample(labels[split], size, seed)] for split in splits]

    def read(splits: Splits, x: Sequence[np.ndarray] = ()) -> Dataset:
        """`x` has the splits' inputs, if they have been read."""
        train, test = (_by_part(parts, split) for split in splits)
        y_train, y_test = (np.searchsorted(kept, labels[split]) for split in splits)
        names: dict[str, Sequence[str]] = {"train": _names(train), "test": _names(test)}
        own = tuple(classes[label] for label in kept)
        about = None if groups is None else groups[np.concatenate(splits)].tolist(), draw
        if data.encoder or data.text_column:
            originals = read_originals(train, test, data, summary)
            told = _told(name, notes), _told(name, summary)
            return EncodedDataset(name, originals, y_train, y_test, own, names, *told, *about)
        x_train, x_test = x or gather(train, test, data.image_size, summary)
        if (x_train.min(axis=0) == x_train.max(axis=0)).all():
            raise InputError(
                f"{parts[0].origin}: every training example is the same. Check how it was saved."
            )
        told = _told(name, notes), _told(name, summary)
        return Dataset(name, x_train, y_train, x_test, y_test, own, names, *told, *about)

    def rearranged(dataset: Dataset, splits: Splits, places: Splits) -> tuple[Dataset, Splits]:
        """The examples at those positions among the dataset's."""
        new = [np.concatenate(splits)[own] for own in places]
        if isinstance(dataset, EncodedDataset):
            return read(new), new
        x = np.concatenate([dataset.x_train, dataset.x_test])
        return read(new, [x[own] for own in places]), new

    dataset = read(splits)
    if drawn and (moved := _copies_together(dataset, labels, splits, parts[0].origin)):
        summary.append("examples with identical inputs were kept in one split.")
        dataset, splits = rearranged(dataset, splits, moved)
    if corrections is None:
        return dataset

    # The splits were drawn by the source's own labels, so no correction moves an example.
    before = np.concatenate([dataset.y_train, dataset.y_test])
    after, unused = corrections.labels(
        [dataset.example_names("train"), dataset.example_names("test")],
        before,
        dataset.classes,
        lambda: _names(_by_part(parts, np.arange(len(labels)))),
    )
    summary.append(corrections.summary(before, after))
    if unused:
        notes.append(
            f"{count(unused, 'row')} of {corrections.path.name} went unused, being about examples "
            "that --subsample or --classes leaves out."
        )
    left = np.flatnonzero(after != LEFT_OUT)
    places = [left[left < len(splits[0])], left[left >= len(splits[0])]]
    _check_corrected(str(corrections.path), dataset.classes, *(after[own] for own in places))
    labels[np.concatenate(splits)[left]] = np.take(kept, after[left])
    kept = [kept[label] for label in np.unique(after[left])]
    return rearranged(dataset, splits, places)[0]


def _groups(parts: Sequence[Part]) -> np.ndarray | None:
    if all(part.groups is None for part in parts):
        return None
    return np.concatenate([np.full(len(p), None) if p.groups is None else p.groups for p in parts])


def _pool(
    data: Data, labels: np.ndarray, test: np.ndarray, few: Chosen, corrections: Corrections | None
) -> str:
    """A subsample leaves most inputs unread, so the labels and a `few` stand for the source."""
    ignored = "source", "test", "name", "subsample_seed", "group_column", "relabel"
    options = sorted(item for item in data.arguments().items() if item[0] not in ignored)
    inputs: object = [
        p.inputs.cells[row] for p, rows in few if isinstance(p.inputs, Texts) for row in rows
    ]
    inputs = inputs or gather(few, few, data.image_size, [])[0].astype("<f4").tobytes()
    corrected = corrections and corrections.path.read_bytes()
    content = repr([options, inputs, corrected]).encode(errors="replace")
    rows = labels.astype("<i8").tobytes() + test.tobytes()
    return hashlib.sha256(content + rows).hexdigest()[:16]


def _without_unlabelled(parts: Sequence[Part], drop: bool) -> list[Part]:
    """Drops the rows whose label means "no label", such as `?`. They are refused unless `drop`."""
    labels, classes = number_classes(parts)
    if not (marks := no_labels(classes)):
        return list(parts)
    if "-1" in marks and set(classes) - set(marks) == {"0", "1"}:
        raise InputError(
            f"{parts[0].origin}: the label -1 may be a class beside 0 and 1, or mark the rows that "
            "have no label. Say which, with --classes=-1,0,1 or --classes=0,1."
        )
    marked = np.isin(labels, [classes.index(mark) for mark in marks])
    if not drop or marked.all():
        part, rows = _by_part(parts, np.flatnonzero(marked))[0]
        every = ",".join(classes) if len(classes) <= 12 else "A,B"
        raise InputError(
            f"{part.where(rows[0])} has the label {classes[labels[marked][0]]!r}, which marks no "
            f"label, as in {marked.sum():,} of the {len(labels):,} rows. Drop such rows with "
            f"--drop-incomplete. If it is a class, list them all, with --classes={every}."
        )
    first, *rest = (part.only(rows) for part, rows in _by_part(parts, np.flatnonzero(~marked)))
    note = f"{count(int(marked.sum()), 'row')} labelled {some(marks)} went unused, having no label."
    return [first.with_notes(note), *rest]


def _without_typos(
    parts: Sequence[Part],
    labels: np.ndarray,
    classes: list[str],
    test: np.ndarray,
    data: Data,
    notes: list[str],
) -> tuple[np.ndarray, list[str]]:
    """Joins rare spellings to their classes. Refuses doubtful classes, unless they are listed."""
    rare, common = misspellings(classes, np.bincount(labels[~test], minlength=len(classes)))
    doubts = [doubt for part in parts for doubt in part.doubts]
    doubts += [f"{some(names)} may be one class. If so, spell them alike." for names in common]
    lists = all(name[:1] + name[-1:] == "[]" for name in classes)
    if lists and len({name.count(",") for name in classes}) > 1:
        doubts.append(f"its labels are lists, such as {some(classes)}. Give each example one.")
    if doubts and not data.classes:
        raise InputError(f"{parts[0].origin}: {doubts[0]} Or list the classes with --classes A,B.")
    rare = {typo: usual for typo, usual in rare.items() if classes[typo] not in data.classes}
    if rare:
        joined = [f"{classes[typo]} → {classes[usual]}" for typo, usual in rare.items()]
        notes.append(f"rare spellings were joined to their classes: {some(joined)}.")
    used, into = np.unique([rare.get(i, i) for i in range(len(classes))], return_inverse=True)
    return into[labels], [classes[label] for label in used]


def _wanted(data: Data, parts: Sequence[Part], classes: list[str]) -> Sequence[str | int]:
    """A class that has a name can be chosen by its number too."""
    names = {str(number): name for number, name in (parts[0].classes or {}).items()}
    return [own if own in classes else names.get(str(own), own) for own in data.classes] or classes


def _check_splits(
    parts: Sequence[Part],
    labels: np.ndarray,
    classes: list[str],
    train: np.ndarray,
    test: np.ndarray,
) -> None:
    if not len(test):
        raise InputError(
            f"{parts[0].origin}: every class has one example, so none can be held out. "
            "Check that the labels are classes, and not names or measurements."
        )
    if len(unseen := test[~np.isin(labels[test], labels[train])]):
        part, rows = _by_part(parts, unseen)[0]
        raise InputError(
            f"{part.where(rows[0])} is a test example of class {classes[labels[unseen[0]]]!r}, "
            "which has no training examples. Give it some, or choose classes with --classes A,B."
        )


def _check_corrected(
    file: str, classes: Sequence[str], train: np.ndarray, test: np.ndarray
) -> None:
    if len(lost := np.setdiff1d(test, train)):
        raise InputError(
            f"{file}: it leaves the class {classes[lost[0]]!r} with test examples and no training "
            "examples. Correct or drop those too."
        )
    if not len(test) or len(np.unique(train)) < 2:
        lacking = "fewer than two classes" if len(test) else "no test examples"
        raise InputError(f"{file}: it leaves {lacking}. Keep more of the examples.")


def _copies_together(
    dataset: Dataset, labels: np.ndarray, splits: Splits, origin: str
) -> Splits | None:
    """New splits, as positions among the dataset's examples, if an input is in both of `splits`."""
    rows = np.concatenate(splits)
    order = np.argsort(rows)
    before = order >= len(splits[0])
    test = selection.keep_together(labels[rows[order]], before, dataset.originals[order])
    if not test.any():
        raise InputError(
            f"{origin}: each class has too few distinct inputs to hold one out. "
            "Give it a test split of its own."
        )
    return None if (test == before).all() else [order[~test], order[test]]


def _described(part: Part) -> list[str]:
    """Which columns became the label and the inputs."""
    shown = part.inputs_shown
    if not shown and isinstance(part.inputs, Numbers) and (names := part.inputs.features):
        shown = f"{count(len(names), 'column')}: {some(names, 12)}"
    label = f"the label is {part.label_shown}, and " if part.label_shown else ""
    return [f"{label}the inputs are {shown}."] if shown else []


def _told(name: str, lines: list[str]) -> tuple[str, ...]:
    return tuple(f"{name}: {line}" for line in dict.fromkeys(lines))


def _names(chosen: Chosen) -> list[str]:
    return [part.name(row) for part, rows in chosen for row in rows.tolist()]


def _by_part(parts: Sequence[Part], rows: np.ndarray) -> Chosen:
    """Rows of all the parts end to end, as each part's own rows."""
    starts = np.cumsum([0, *map(len, parts)])[:-1]
    pieces = np.split(rows, np.searchsorted(rows, starts[1:]))
    return [
        (part, own - start)
        for part, start, own in zip(parts, starts, pieces, strict=True)
        if len(own)
    ]
