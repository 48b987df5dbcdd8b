"""A part's id follows its code and all that the code reads, and nothing else."""

import dataclasses
import enum
import importlib
import io
import json
import linecache
import os
import pickle
import re
import runpy
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import scipy.io
import torch
from scipy.special import expit
from torch import nn

import pcbias
from helpers import images, quickly
from pcbias import Data, Grid, InputError, Sweep
from pcbias._conditions.user_code.code import capture
from pcbias._sweep.sweep import plan_of

TOY = images(20, (1, 2, 2))
DATA = Data((TOY.x_train[:, 0], TOY.y_train), test=(TOY.x_test[:, 0], TOY.y_test))
TINY = {"dataset": DATA, "width": 2, "epochs": 2, "members": 2, "batch_size": 10}
HEADER = """
import importlib, importlib.util, json, os, sqlite3, warnings
from os import environ as ENV
import scipy.io
from pathlib import Path
import numpy as np, pandas as pd, pyarrow as pa, safetensors, safetensors.numpy, torch
import pcbias
FOLDER, K = "files", 1

def net(classes):
    read(None)
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, classes))

class Layer(torch.nn.Linear):
    def forward(self, x):
        if self.training and x.any():
            read(None)
        return super().forward(x.flatten(1))

def trained(classes):
    return Layer(4, classes)

def keep(path, value):
    Path(path).write_text(json.dumps(value))

def save_name(path):
    Path("log").write_text(path)

def fill():
    np.save("w.npy", 0)

@pcbias.transform
def scale(train):
    read(None)
    return lambda x: 2 * x

@pcbias.measurement
def look(snapshot):
    read(snapshot)
    return 1

def read(snapshot):
"""
WRITERS = {
    ".pt": lambda path, v: torch.save(torch.tensor(v), path),
    ".npy": lambda path, v: np.save(path, v),
    ".parquet": lambda path, v: pd.DataFrame({"v": [v]}).to_parquet(path),
    ".safetensors": lambda path, v: safetensors.numpy.save_file({"v": np.array([v])}, path),
    ".mat": lambda path, v: path.write_bytes(mat_file(v)),
    ".txt": lambda path, v: path.write_text(str(v)),
    ".py": lambda path, v: path.write_text(f"V = {v}{' ' * v}"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget_modules()


def forget_modules():
    for name in [name for name in sys.modules if name.startswith("lab_")]:
        del sys.modules[name]
    importlib.invalidate_caches()


def mat_file(value):
    scipy.io.savemat(buffer := io.BytesIO(), {"v": value})
    return b"MATLAB".ljust(116) + buffer.getvalue()[116:]  # Its header has the time.


def write(name, value):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    WRITERS[path.suffix](path, value)
    forget_modules()


def planned(body, part="net"):
    """The ensemble of a sweep whose one part runs these lines."""
    Path("mine.py").write_text(HEADER + "".join(f"    {line}\n" for line in body.split("; ")))
    linecache.checkcache()
    found = runpy.run_path(os.path.abspath("mine.py"))[part]
    setting = {"look": {}, "scale": {"transform": found}}.get(part, {"model": found})
    sweep = Sweep("s", quick=Grid(**TINY, **setting), measure=[] if setting else [found])
    return plan_of(sweep, "quick", {}).ensembles[0]


def identity(body, part="net"):
    ensemble = planned(body, part)
    return ensemble.id, ensemble.tables


@pytest.mark.parametrize(
    ("file", "body", "part"),
    [
        *(("w.pt", "torch.load('w.pt')", part) for part in ("net", "scale", "look")),
        ("files/w.npy", "np.load(Path(__file__).parent / FOLDER / 'w.npy', mmap_mode='r')", "net"),
        ("w.parquet", "pd.read_parquet('w.parquet')", "scale"),
        ("files/part.parquet", "pd.read_parquet(FOLDER)", "net"),
        ("w.txt", "pa.memory_map('w' + '.txt').read()", "net"),
        ("w.txt", "Path('w.txt').read_text()", "net"),
        ("w.safetensors", "safetensors.numpy.load_file('w.safetensors')", "net"),
        ("files/1.safetensors", "safetensors.safe_open(f'{FOLDER}/{K}.safetensors', 'np')", "net"),
        (
            "files/a.safetensors",
            "for f in sorted(Path(FOLDER).iterdir()):;     safetensors.safe_open(f, 'np')",
            "net",
        ),
        ("w.npy", "np.load(json.load(open('config.json'))['weights'])", "scale"),
        ("w.npy", "if snapshot.epoch == 1:;     np.load('w.npy')", "look"),
        ("files/1.npy", "m = snapshot.member; np.load(f'{FOLDER}/{m}.npy')", "look"),
        ("lab_a.py", "importlib.import_module('lab_' + 'a').V", "net"),
        ("w.mat", "scipy.io.loadmat('W'.lower())", "net"),
        ("w.mat", "if snapshot.epoch:;     scipy.io.loadmat('w')", "look"),
        ("w.npy", "np.load('W.npy'.lower())", "trained"),
        ("w.parquet", "import pyarrow.parquet as pq; pq.read_schema('W.parquet'.lower())", "net"),
        # Caches, and an input beside outputs.
        (
            "w.npy",
            "if not os.path.exists('w.npy'):;     np.save('w.npy', 0); np.load('w.npy')",
            "net",
        ),
        ("w.npy", "if not Path('w.npy').exists():;     fill(); np.load('w.npy')", "net"),
        ("w.npy", "try:;     return np.load('w.npy'); except OSError:;     pass; fill()", "net"),
        ("w.npy", "if os.path.isfile('w.npy'):;     return np.load('w.npy'); fill()", "net"),
        ("w.npy", "np.save(f'{snapshot.member}.npy', np.load('w.npy'))", "look"),
        ("w.npy", "np.load('w.npy'); Path('log').write_text('w.npy'); save_name('w.npy')", "net"),
        ("lab_a.py", "import lab_a", "scale"),
        ("lab_a.py", "__import__('lab_a').V", "net"),
        (
            "lab_a.py",
            "spec = importlib.util.spec_from_file_location('lab_a', 'lab_a.py'); "
            "spec.loader.exec_module(importlib.util.module_from_spec(spec))",
            "net",
        ),
    ],
)
def test_what_the_code_reads_is_part_of_its_identity(file, body, part):
    Path("config.json").write_text(json.dumps({"weights": "w.npy"}))
    write(str(Path(file).with_stem("0")), 0)
    write(str(Path(file).with_stem("z")), 0)

    def at(value):
        write(file, value)
        return identity(body, part)

    first = at(1)
    write("unread.npy", 1)
    assert first == identity(body, part) != at(2) and at(1) == first


def test_so_are_the_environment_and_a_librarys_cache_of_weights(monkeypatch):
    monkeypatch.setenv("TORCH_HOME", "hub")
    body = "os.getenv('LAB_GAIN'); torch.hub.load_state_dict_from_url('file:///none/w.pt')"
    write("hub/hub/checkpoints/w.pt", 1)
    found = [identity(body)]
    monkeypatch.setenv("LAB_OTHER", "1")
    assert identity(body) == found[0]
    monkeypatch.setenv("LAB_GAIN", "2")
    found.append(identity(body))
    write("hub/hub/checkpoints/w.pt", 2)
    assert len({*found, identity(body)}) == 3


@pytest.mark.parametrize(
    ("body", "part"),
    [
        ("print(1, file=open('log.txt', 'a'))", "net"),
        ("torch.save(torch.rand(1), 'out.pt'); torch.load('out.pt')", "scale"),
        (
            "if not os.path.exists('c.npy'):;     np.save('c.npy', 1);     return; open('c.npy')",
            "net",
        ),
        ("warnings.warn(f'{Path(__file__).name} is slow', DeprecationWarning)", "net"),
    ],
)
@pytest.mark.filterwarnings("ignore:mine.py is slow")
def test_what_it_writes_is_not(body, part):
    assert identity(body, part) == identity(body + "  # A comment.", part)


@pytest.mark.parametrize(
    "body",
    [
        "c = sqlite3.connect('log'); c.executescript('create table if not exists t(a)' + chr(59) "
        "+ 'insert into t values (1)')",
        "if snapshot.epoch == 2:;     with sqlite3.connect('log') as c:;         k = c.cursor(); "
        "        k.execute('create table if not exists t(a)'); "
        "        k.execute('insert into t values (1)')",
        "if snapshot.epoch == 2:; "
        "    h = json.load(open('h.json')) if os.path.exists('h.json') else []; "
        "    Path('h.json').write_text(json.dumps([*h, 1]))",
        "p = f'{snapshot.member}.npy'; h = np.load(p) if os.path.exists(p) else 0; "
        "if snapshot.epoch == 2:;     np.save(p, h + 1)",
        "if snapshot.epoch == 2:;     h = np.load('h.npy') if os.path.exists('h.npy') else 0; "
        "    np.save('new', h + 1);     os.replace('new.npy', 'h.npy')",
        "h = json.loads(Path('h').read_text()) if os.path.exists('h') else 0; "
        "if snapshot.epoch == 2:;     keep('h', h + 1)",
        "p = Path('log.txt'); p.exists() and p.read_text(); "
        "if snapshot.epoch == 2:;     with p.open('a') as f:;         f.write('1')",
    ],
)
@pytest.mark.filterwarnings("ignore:LOC needs")
def test_a_measurement_may_keep_a_log_that_it_reads(body):
    before = identity(body, "look")
    quickly(Sweep("s", quick=Grid(**TINY), measure=[runpy.run_path("mine.py")["look"]]), "store")
    assert identity(body, "look") == before


def test_text_that_happens_to_name_a_file_is_not_read():
    def at(text):
        Path("out").write_text(text)
        return identity("pd.DataFrame({'out': [1.0]})['out']", "look")

    assert at("a") == at("ab")


@pytest.mark.parametrize(
    ("body", "part"),
    [
        ("os.environ.setdefault('lab_h'.upper(), '2')", "net"),
        ("os.environ.pop(chr(76) + 'AB_H', None)", "scale"),
        ("[v for k, v in os.environ.items() if k.startswith('LAB_')]", "net"),
        ("dict(os.environ).get('LAB_H')", "net"),
        ("ENV.get('LAB_H')", "net"),
        ("os.getenv(chr(76) + 'AB_H')", "trained"),
        ("if snapshot.epoch:;     os.environ.get('LAB_H')", "look"),
    ],
)
def test_a_variable_counts_however_it_is_read(body, part, monkeypatch):
    def at(value, other):
        monkeypatch.setenv("LAB_H", value)
        monkeypatch.setenv("UNREAD", other)
        return identity(body, part)

    assert at("3", "a") == at("3", "b") != at("4", "b")


def test_a_variable_that_the_code_sets_leaves_the_next_runs_id(monkeypatch):
    for name in ("LAB_H", "LAB_SET"):
        monkeypatch.setenv(name, "")  # So that it is removed afterwards.
        monkeypatch.delenv(name)
    body = "os.environ.setdefault('LAB_H', '2'); os.environ['LAB_SET'] = '1'"
    assert identity(body) == identity(body)


def test_a_worker_gets_the_heads_variables_and_keeps_its_machines(monkeypatch):
    own = ["TMPDIR", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "SLURM_JOB_ID"]
    sent = {"LAB_H": "1", "SLURM_ARRAY_TASK_ID": "1", "LAB_UNSET": None}
    body = f"[os.environ.get(name) for name in {[*own, *sent]}]"
    for name in (*own, "LAB_H", "SLURM_ARRAY_TASK_ID"):
        monkeypatch.setenv(name, "1")
    head = planned(body)
    for name in own:
        monkeypatch.setenv(name, "2")
    assert planned(body).id == head.id
    for name in sent:
        monkeypatch.setenv(name, "2")
    pickle.loads(pickle.dumps(head.condition)).model.load()
    assert {name: os.environ.get(name) for name in (*own, *sent)} == dict.fromkeys(own, "2") | sent


def test_a_changed_checkpoint_gives_the_results_of_a_fresh_store():
    def tuned(classes):
        layer = nn.Linear(4, classes)
        layer.weight.data *= torch.load("gain.pt")
        return nn.Sequential(nn.Flatten(), layer)

    def loss(gain, store, model=tuned):
        write("gain.pt", gain)
        results = quickly(Sweep("s", quick=Grid(**TINY, model=model)), store)
        return list(results.table("curves").loss)

    assert loss(1.0, "a") != loss(9.0, "a") == loss(9.0, "b")
    pinned = pcbias.network(tuned, version=1)
    assert loss(1.0, "a", pinned) == loss(9.0, "a", pinned)


def test_a_network_may_read_another_file_at_each_value_of_a_parameter():
    @pcbias.network
    def tuned(classes, start="a"):
        torch.load(f"{start}.PT".lower())  # The source alone doesn't show this path.
        return nn.Sequential(nn.Flatten(), nn.Linear(4, classes))

    def ids(a, b):
        write("a.pt", a)
        write("b.pt", b)
        sweep = Sweep("s", quick=Grid(**TINY, model=tuned(start=["a", "b"])))
        return tuple(each.id for each in plan_of(sweep, "quick", {}).ensembles)

    assert ids(1, 1) == ids(1, 1)
    assert ids(1, 1)[0] != ids(2, 1)[0] and ids(1, 1)[1] != ids(1, 2)[1]


def test_code_that_is_found_in_a_registry_counts(monkeypatch):
    def registered(width):
        text = f"import copyreg\ndef layer():\n    return {width}\ncopyreg.lab = layer"
        Path("lab_a.py").write_text(text)
        forget_modules()
        importlib.import_module("lab_a")
        return identity("import copyreg; copyreg.lab()")

    monkeypatch.setattr("copyreg.lab", None, raising=False)
    assert registered(1) == registered("1  # A comment.") != registered(22)


def test_a_file_that_changes_during_a_run_stops_it():
    write("w.npy", 1)
    model = planned("np.load('w.npy')").condition.model
    model.load()
    write("w.npy", [2, 2])
    with pytest.raises(InputError, match=r"net reads w\.npy, which has changed"):
        model.load()


def test_modules_that_it_imports_travel_with_it():
    Path("lab_a.py").write_text("import lab_b\ndef gain():\n    return lab_b.V")
    Path("lab_b.py").write_text("import lab_a\nV = 3")
    ensemble = planned("assert importlib.import_module('lab_a').gain() == 3")
    for name in ("lab_a.py", "lab_b.py"):
        Path(name).unlink()
    forget_modules()
    assert pickle.loads(pickle.dumps(ensemble.condition)).model.load()(classes=2)


@pytest.mark.parametrize(
    "values",
    [
        (expit, np.tanh, np.exp),
        (re.compile("a"), re.compile("b")),
        ({1: 0}.keys(), {2: 0}.keys()),
        (torch.eye(2).to_sparse(), torch.ones(2, 2).to_sparse(), torch.ones(2).bfloat16()),
        (np.zeros(2), np.zeros((1, 2)), np.zeros(2, int), np.array([None, 0])),
        (np.random.default_rng(0), np.random.default_rng(1)),
        (pd.Series([1]), pd.Series([2])),
    ],
)
def test_whatever_pickles_can_be_a_global(values):
    def giving(value):
        return capture(lambda: value)

    codes = [giving(value) for value in values]
    assert len(set(codes)) == len(values)
    assert [type(code.load()()) for code in codes] == [type(value) for value in values]


@dataclasses.dataclass(frozen=True)
class Config:
    width: int = 8
    sizes: list = dataclasses.field(default_factory=list)


class Kind(enum.Enum):
    WIDE = 1


class Shape(NamedTuple):
    side: int = 2


@pcbias.transform
def doubled(train):
    return lambda x: 2 * x


ARRAY, DIGITS = np.arange(2.0), Data("digits", subsample=9)


def everything(train):
    """A docstring."""

    class Block(Config):
        scale: float = 1.0

        def forward(self, x):
            return [f"{each!r:>{Shape().side}}" for each in x if each in {1, "a"}]

    try:
        return Block, Config(), Kind.WIDE, doubled(train), DIGITS, Path("a")
    except InputError:
        return pcbias.TrainingSplit, ARRAY, np.tanh


def test_the_hash_is_that_of_every_python_and_every_later_release():
    """It decides ids and seeds. Python 3.11 to 3.14 give this one."""
    assert capture(everything) == "everything@ae6ef4837ec6"


SOURCE = """
import math
def outer():
    class Inner:
        def f(self):
            return math.sqrt(2)
    return Inner
"""


def test_comments_docstrings_and_the_way_it_is_compiled_leave_the_hash():
    def label(text, *, source=True, statements=False):
        Path("a.py").write_text(text if source else "")
        linecache.checkcache("a.py")
        scope = {"__name__": "__main__"}
        for part in ("import math", text.replace("import math", "")) if statements else [text]:
            exec(compile(part, "a.py", "exec"), scope)
        return capture(scope["outer"])

    commented = SOURCE.replace("    class", "    # A comment.\n\n    class")
    documented = SOURCE.replace("def outer():", 'def outer():\n    """A docstring."""')
    assert label(SOURCE) == label(commented) == label(documented) == label(SOURCE, statements=True)
    assert label(SOURCE, source=False) == label(commented, source=False)
    assert label(SOURCE, source=False) != label(SOURCE.replace("2", "3"), source=False)


def test_a_file_that_was_edited_after_its_import_does_not_lend_its_hash():
    Path("a.py").write_text(SOURCE)
    stale = runpy.run_path("a.py")["outer"]
    Path("a.py").write_text(SOURCE.replace("2", "30"))
    linecache.checkcache("a.py")
    assert capture(stale) != capture(runpy.run_path("a.py")["outer"])
