"""Seeded sequences of damage to a tiny store of trained and recorded members, and their checks.

The checks read the files with pyarrow alone, and compare them with an undisturbed store's.
"""

import contextlib
import io
import os
import random
import shutil
import signal
import warnings
from argparse import Namespace
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

import pcbias
from helpers import images, quickly, snapshot
from pcbias import Data, Grid, Recorder, Results, Sweep
from pcbias._cli import status
from pcbias._store.collect import collect
from pcbias._store.files import Folder
from pcbias._store.schemas import BlockResults
from pcbias._store.store import Store

LEARNING = "accessibility", "curves", "predictions"
UNREPEATED = {"set-aside", "runs", "README.md"}  # They hold no result, and no rerun restores them.
SEEDS = 0, 1, 2, 10, 11  # Of the recorded runs, which therefore fill two files.
X = torch.randn(12, 3, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()
_TOY = images(n=12, shape=(1, 2, 2), classes=2)


@pcbias.experiment
def sizes(evidence):
    """Ensembles' sizes"""
    rows = [{"members": len(each.members)} for each in evidence.ensembles()]
    yield pcbias.analysis.Table("sizes", "Members.", rows)


def train(store, members=12):
    data = Data((_TOY.x_train[:, 0], _TOY.y_train), test=(_TOY.x_test[:, 0], _TOY.y_test))
    settings = {"width": 2, "epochs": 2, "lr": 0.002, "loss": "squared", "precision": "float64"}
    grid = Grid(dataset=data, members=members, amplify="top", amplify_strength=2, **settings)
    quickly(Sweep("trained", quick=grid, measure=["forecast"], analysis=sizes), store)


def recorder(store, seed, **options):
    torch.manual_seed(seed)
    model = torch.nn.Linear(3, 2)
    return model, Recorder(model, Data((X, Y)), name="mine", epochs=2, store=store, **options)


def record(store, seed, **options):
    model, own = recorder(store, seed, **{"member": seed} | options)
    for _ in range(2):
        with torch.no_grad():
            model.weight[1, 0] += 0.5
        own.record()


def status_of(store):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert status.command(Namespace(store=str(store), quick=False, watch=False)) == 0
    return output.getvalue()


def rows_by_member(file):
    """Each member's rows as text, less its number. Empty if the file can't be read."""
    try:
        rows = pq.ParquetFile(file, page_checksum_verification=True).read().to_pylist()
        members = [row.pop("member") for row in rows]
    except (OSError, KeyError, UnicodeError, pa.ArrowException):
        return {}
    return {
        m: repr([r for r, own in zip(rows, members, strict=True) if own == m]) for m in {*members}
    }


class Undisturbed:
    """A store when it is finished, and when it was half way there."""

    def __init__(self, folder):
        self.early, self.whole = Path(folder) / "early", Path(folder) / "whole"
        with warnings.catch_warnings(action="ignore"):
            train(self.early, members=4)
            for seed in SEEDS[:2]:
                record(self.early, seed)
            shutil.copytree(self.early, self.whole)
            train(self.whole)
            for seed in SEEDS[2:]:
                record(self.whole, seed)
        self.files = {store: snapshot(store) for store in (self.early, self.whole)}
        store = Store(str(self.whole))
        self.trained, self.recorded = (
            next(row["condition"] for row in store.sweeps() if row["sweep"] == name)
            for name in ("trained", "mine")
        )
        self.runs = {}
        for member, row in store.inventory().members[self.recorded].items():
            tables = {t: next(store.read_members(t, self.recorded, [member])) for t in LEARNING}
            del row["fingerprint"]  # The store adds it.
            self.runs[member] = BlockResults(self.recorded, [row], tables)
        self.rows = self.recorded_rows(self.whole)

    def recorded_rows(self, store):
        """All of them that are on disk, whether or not anything vouches for them."""
        files = [f for t in LEARNING for f in store.glob(f"{t}/{self.recorded}-*9.parquet")]
        files += store.glob(f"set-aside/*-{self.recorded}-*")
        return {rows: member for file in files for member, rows in rows_by_member(file).items()}


class Killed(BaseException):
    pass


class Sequence:
    """With `fork`, a writer is a process that gets SIGKILL. Else it is stopped by an exception."""

    def __init__(self, undisturbed, folder, seed, fork=False):
        self.truth, self.store, self.fork = undisturbed, Path(folder), fork
        self.rng, self.steps = random.Random(seed), []
        self.spoilt = {}  # What each truncated, flipped or stray file was left holding.
        shutil.copytree(self.rng.choice([undisturbed.early, *[undisturbed.whole] * 2]), folder)

    def delete(self):
        if path := self._any_file():
            path.unlink()
        return path

    def truncate(self):
        if path := self._any_file():
            content = path.read_bytes()
            return self._spoil(path, content[: self.rng.randrange(len(content))])

    def flip(self):
        if path := self._any_file():
            content = bytearray(path.read_bytes())
            content[self.rng.randrange(len(content))] ^= self.rng.randrange(1, 256)
            return self._spoil(path, bytes(content))

    def copy_in_part(self):
        """Some of the finished store's files, over nothing or over the half-finished store."""
        base, share = self.rng.choice([{}, self.truth.files[self.truth.early]]), self.rng.random()
        whole = sorted(self.truth.files[self.truth.whole].items())
        whole = [(name, content) for name, content in whole if name.parts[0] != "runs"]
        copied = [item for item in whole if self.rng.random() < 0.5 + share / 2]
        shutil.rmtree(self.store)
        for name, content in (base | dict(copied)).items():
            (self.store / name).parent.mkdir(parents=True, exist_ok=True)
            (self.store / name).write_bytes(content)
        return f"{len(copied)} of {len(whole)} over {len(base)}"

    def add_stray(self):
        if not (path := self._any_file("*/*.parquet")):
            return None
        pq.write_table(pa.table({"a": [1]}), foreign := io.BytesIO())
        name, content = self.rng.choice(
            [
                (f"{path.stem} (conflicted copy).parquet", path.read_bytes()),
                (f"{path.stem}.sync-conflict-20240101.parquet", path.read_bytes()),
                (f"._{path.name}", b"\0\5\x16\7"),
                ("mine.2.parquet", foreign.getvalue()),
                ("notes.txt", b"To do"),
            ]
        )
        return self._spoil(path.with_name(name), content)

    def kill(self):
        """A run, a Recorder or `collect`, part way through one of its writes."""
        writes, replace = self.rng.randrange(12), Folder._replace
        allowed, name = iter(range(writes)), self.rng.choice(["run", "record", "collect"])

        def dying(files, name, content):
            if next(allowed, None) is not None:
                return replace(files, name, content)
            (path := files.local / name).parent.mkdir(parents=True, exist_ok=True)
            path.with_name(f".{path.name}.tmp").write_bytes(content[: len(content) // 2])
            if self.fork:
                os.kill(os.getpid(), signal.SIGKILL)
            raise Killed

        def write():
            with mock.patch.object(Folder, "_replace", dying), contextlib.suppress(Killed):
                if name == "collect":
                    collect(Store(str(self.truth.whole)), Store(str(self.store), create=True))
                else:
                    train(self.store) if name == "run" else self._record_the_missing()

        before = self.truth.recorded_rows(self.store)
        _in_child(write) if self.fork else write()
        self._check_kept(before)
        return f"{name} after {writes} writes"

    def play(self):
        """Returns whether the rerun left a loss of recorded members, which `status` has named."""
        kinds = self.delete, self.truncate, self.flip, self.copy_in_part, self.add_stray, self.kill
        with warnings.catch_warnings(action="ignore"):
            for step in self.rng.choices(kinds, k=self.rng.randint(1, 4)):
                self.steps.append((step.__name__, str(step())))
            return self._recover()

    def _recover(self):
        store, before = self.store, self.truth.recorded_rows(self.store)
        try:
            said = status_of(store)
        except pcbias.InputError as error:  # The flip has made the format's version a later one.
            assert "format.json is damaged: delete that file" in str(error)
            (store / "format.json").unlink()
            said = status_of(store)
        self._check_named(said)
        self._check_readers()

        train(store)
        self._check_trained()
        self._check_kept(before)
        lost, said = self._recorded_lost(), status_of(store)
        for member in lost & {before[rows] for rows in before if rows in self.truth.rows}:
            assert f"{self.truth.recorded}-{member // 10:04d}0-" in said, (
                f"{member} is lost unnamed"
            )

        self._record_the_missing()
        recorder(store, 0)  # Making one restores its descriptions.
        self._check_kept(before)
        assert not self._recorded_lost() and not Store(str(store)).inventory(thorough=True).losses
        self._check_whole()
        return bool(lost & set(before.values()))

    def _check_named(self, said):
        for path, content in self.spoilt.items():
            if path.exists() and path.read_bytes() == content:
                index = path.is_relative_to(self.store / "index")
                harmless = index and len(self.steps) > 1  # Its head may no longer list it.
                assert harmless or f"{path.parent if index else path}. " in said, f"{path} unnamed"
        if [kind for kind, _ in self.steps] == ["delete"]:
            path = Path(self.steps[0][1])
            by_folder = path.parent.name == "sweeps" or path.suffix == ".json" != path.name
            named = path.parent if by_folder and path.name != "format.json" else path
            assert f"{named}. " in said, f"{path} unnamed"

    def _check_readers(self):
        """They give what has survived, or else a message."""
        with contextlib.suppress(pcbias.InputError):
            found = Results(self.store).scores()
            assert not found.duplicated(["condition", "split", "example"]).any()
        if self.rng.random() < 0.1:  # It computes the whole report, less its figures.
            assert not Results(self.store).table("counts").duplicated(["sweep", "condition"]).any()

    def _check_trained(self):
        for name, content in self.truth.files[self.truth.whole].items():
            if self.truth.trained in name.name and name.parts[0] != "members":
                _check_same(self.store / name, content)

    def _check_whole(self):
        expected = self.truth.files[self.truth.whole]
        for name, content in expected.items():
            if name.suffix == ".parquet" and name.parts[0] != "runs":  # Each run has its own id.
                _check_same(self.store / name, content, ignored=["seconds"])
        for path in self.store.glob("*/*.parquet"):
            ours = path.relative_to(self.store) in expected or path.parent.name in UNREPEATED
            assert ours or path in self.spoilt, f"{path} is new"

    def _check_kept(self, before):
        after = self.truth.recorded_rows(self.store)
        gone = {m for rows, m in before.items() if rows in self.truth.rows and rows not in after}
        assert not gone, f"rows of the recorded members {gone} were deleted"

    def _recorded_lost(self):
        found = Store(str(self.store), create=True).inventory(thorough=True)
        return set(SEEDS) - set(found.measured(self.truth.recorded, LEARNING))

    def _record_the_missing(self):
        for seed in sorted(self._recorded_lost()):
            if self.rng.random() < 0.5:
                record(self.store, seed)
            else:
                recorder(self.store, seed)
                Store(str(self.store)).commit_recorded(self.truth.runs[seed], seed)

    def _any_file(self, pattern="**/*"):
        found = (p for p in self.store.glob(pattern) if p.is_file() and p.stat().st_size)
        found = [p for p in found if not {*p.parts} & UNREPEATED and not p.name.startswith(".")]
        return self.rng.choice(sorted(found)) if found else None

    def _spoil(self, path, content):
        path.write_bytes(content)
        self.spoilt[path] = content
        return path


def _check_same(path, content, ignored=()):
    """To rounding, since a member that is trained again may be in a block of another size."""
    if path.read_bytes() == content:
        return
    found, expected = (pq.ParquetFile(file).read() for file in (path, io.BytesIO(content)))
    assert found.schema == expected.schema and len(found) == len(expected), path
    for name in {*found.column_names} - {*ignored}:
        if pa.types.is_floating(found[name].type):
            np.testing.assert_allclose(found[name], expected[name], 1e-6, 1e-9, err_msg=str(path))
        else:
            assert found[name] == expected[name], (path, name)


def _in_child(write):
    if not (child := os.fork()):
        try:
            write()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL)


def play(undisturbed, folder, seed, fork=False):
    """The kinds of damage that were done, and whether a loss was left."""
    sequence = Sequence(undisturbed, folder, seed, fork)
    try:
        lost = sequence.play()
    except Exception as error:
        error.add_note(f"Sequence {seed}: {sequence.steps}")
        raise
    return Counter(kind for kind, _ in sequence.steps), lost
