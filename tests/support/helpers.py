"""Small datasets, and short ways to train and to run the command line."""

import os
import socket
import subprocess
import sys
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from pcbias import Grid, Sweep
from pcbias._cli.main import main
from pcbias._conditions.condition import Condition
from pcbias._conditions.user_code.code import Captures
from pcbias._data.dataset import Dataset
from pcbias._data.prepare import Preparer
from pcbias._measurements._declaration import resolve_measurements
from pcbias._run.ensemble import PlannedEnsemble, prepared
from pcbias._store.schemas import to_array
from pcbias._store.store import Store

ROOT = Path(__file__).parents[2]
# In place of `sys.executable`, it saves seconds of imports. warm_python.py says when it won't do.
PYTHON = os.environ.get("WARM_PYTHON", sys.executable)


def sets(**settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


# Four conditions of the LOC sweep, two of which diverge.
SMALL = sets(depth=2, width=16, labels="real", amplify="none", lr="0.02,1000", epochs=4, members=12)


def python(*arguments, **options):
    """Run a script, `-m MODULE` or `-c CODE` in a process of its own, and capture its output."""
    command = [PYTHON, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=500, **options)


def pcbias(*arguments, **options):
    """The command line, in a process of its own."""
    return python("-m", "pcbias", *arguments, **options)


def call(capsys, *arguments):
    """The command line, in this process: its exit status, output and errors."""
    try:
        with mock.patch.object(sys, "executable", PYTHON):  # For the processes that it starts.
            main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code, *capsys.readouterr()


def images(n=60, shape=(3, 4, 4), classes=3, seed=0):
    """Random images with a falling spectrum, and labels that the top PCs predict."""
    rng = np.random.default_rng(seed)
    q, total = int(np.prod(shape)), n + max(n // 3, 1)
    rotation = np.linalg.qr(rng.standard_normal((q, q)))[0]
    latent = rng.standard_normal((total, q))
    x = (5 + (latent / np.arange(1, q + 1)) @ rotation).reshape(total, *shape)
    y = (latent[:, :classes] + 0.5 * rng.standard_normal((total, classes))).argmax(axis=1)
    return Dataset("toy", x[:n], y[:n], x[n:], y[n:], tuple(map(str, range(classes))))


def save(path, dataset, **changes):
    arrays = {
        "x_train": dataset.x_train.transpose(0, 2, 3, 1),
        "x_test": dataset.x_test.transpose(0, 2, 3, 1),
        "y_train": dataset.y_train,
        "y_test": dataset.y_test,
    }
    np.savez(path, **{k: v for k, v in (arrays | changes).items() if v is not None})
    return path


def prepare(dataset, condition, measure=()):
    """The data as a run prepares them, and those of the measurements that suit the condition."""
    measurements = resolve_measurements("s", measure, Captures())
    suited = tuple(each for each in measurements if each.suits(condition))
    planned = PlannedEnsemble("", dataset.id, dataset.outline, condition, 1, suited)
    return prepared(planned, Preparer(dataset, rule=condition.standardise)), suited


def train(dataset, members=(0,), measure=(), device="cpu", **settings):
    condition = Condition.of(**settings)
    data, measurements = prepare(dataset, condition, measure)
    ensemble = condition.part("model").trainer(condition, data, members, device, measurements)
    for _ in ensemble:
        pass
    return ensemble.results()


def scores(results):
    """Accessibility [members, examples] on the training split."""
    table = results.tables["accessibility"].to_pandas().query("split == 'train'")
    return table.pivot(index="member", columns="example", values="accessibility").to_numpy()


def fill(location, name="test", measure=("convergence",), analysis="loc", **settings):
    return run(location, Sweep(name, quick=Grid(**settings), measure=measure, analysis=analysis))


def quickly(sweep, location, **settings):
    """`Sweep.run`, with no Ray, report or output."""
    return sweep.run(store=location, inline=True, report=False, progress=False, **settings)


def run(location, sweep, **settings):
    """Returns the store, and the blocks that were trained."""
    from pcbias._run import inline

    with mock.patch.object(inline, "train_block", wraps=inline.train_block) as spy:
        with warnings.catch_warnings(action="ignore"):
            quickly(sweep, location, **settings)
        return Store(str(location)), [call.args[0] for call in spy.call_args_list]


def blank_figures(monkeypatch):
    """Figures take seconds to draw. Returns a list that grows by one with each blank."""
    drawn = []

    def blank(draw, pdf=True, **_):
        drawn.append(draw)
        return {"png": b"PNG"} | ({"pdf": b"PDF"} if pdf else {})

    monkeypatch.setattr("pcbias.analysis._figures.style.render", blank)
    return drawn


# The same, as the first lines of a script.
BLANK_FIGURES = """
from pcbias.analysis._figures import style

style.render = lambda draw, **_: {"png": b"PNG", "pdf": b"PDF"}
"""


def without_figures(script):
    """Code for `python -c` that runs a script with blank figures."""
    return f"{BLANK_FIGURES}import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"


def member_tables(store):
    return {table for names in read(store, "members").measurements for table in names}


def column(table, name, members):
    """A measurement's column as [members, records, ...]."""
    values = to_array(table[name])
    return values.reshape(members, -1, *values.shape[1:])


def read(store, table):
    return pd.read_parquet(Path(store) / table)


def snapshot(folder):
    """Each file's bytes."""
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


def assert_same_results(a, b, exact=False):
    """Apart from timings and provenance. Blocks of other sizes may differ by rounding."""
    for table in (*member_tables(a), *member_tables(b), "conditions"):
        if not pq.read_table(a / table).equals(pq.read_table(b / table)):
            assert not exact, table
            pd.testing.assert_frame_equal(read(a, table), read(b, table))
    columns = ["condition", "member", "state", "measurements"]
    pd.testing.assert_frame_equal(read(a, "members")[columns], read(b, "members")[columns])


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
