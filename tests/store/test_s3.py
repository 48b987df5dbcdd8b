"""Several machines on one S3 store. Each has a cache of its own, so they share only the bucket."""

import os
import pickle
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pyarrow.compute as pc
import pytest

import damage
from helpers import images, train
from pcbias import Error
from pcbias._store import s3
from pcbias._store.commit import rows_of
from pcbias._store.schemas import BlockResults
from pcbias._store.store import Store

# Commits its members one at a time, once told to, and then waits to be killed with the lock held.
MACHINE = """
import pickle, sys
from pcbias._store.store import Store

trained, recorded = pickle.load(sys.stdin.buffer)
store = Store(sys.argv[1], create=True)
print("ready", flush=True), input()
for results in trained:
    store.commit(results)
for results in recorded:
    store.commit_recorded(results)
print("done", flush=True), input()
with store.files.locked():
    print("locked", flush=True), input()
"""


@pytest.fixture
def uri(aws):
    return f"s3://lab/{uuid.uuid4().hex}"


@pytest.fixture
def machine(uri, tmp_path, monkeypatch):
    def opened():
        monkeypatch.setenv("PCBIAS_CACHE", str(tmp_path / uuid.uuid4().hex))
        return Store(uri, create=True)

    return opened


@pytest.fixture(scope="module")
def members():
    """Of one condition, and so of one file in each table."""
    block = train(images(n=12), range(8), width=2, epochs=1)
    return [
        BlockResults(
            "a" * 16, [row], {k: rows_of(t, [row["member"]]) for k, t in block.tables.items()}
        )
        for row in block.members
    ]


def stored(store, id, table="curves"):
    inventory = store.inventory(thorough=True)
    assert not [fault for fault in inventory.faults if id in fault.path and "-" in fault.path]
    (rows,) = store.read_members(table, id, list(inventory.members[id]))
    return rows


def test_two_processes_lose_nothing_and_a_killed_one_blocks_nobody(
    uri, machine, members, undisturbed, tmp_path, monkeypatch
):
    runs = list(undisturbed.runs.values())

    def tell(processes, answer):
        for process in processes:
            process.stdin.write(b"\n")
        assert all(process.stdout.readline().strip() == answer for process in processes)

    def start(i):
        environment = os.environ | {"PCBIAS_CACHE": str(tmp_path / str(i))}
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        return subprocess.Popen([sys.executable, "-c", MACHINE, uri], 0, env=environment, **pipes)

    with start(0) as first, start(1) as second:
        try:
            for i, process in enumerate((first, second)):
                pickle.dump((members[i::2], runs[i::2]), process.stdin)
            assert first.stdout.readline() == second.stdout.readline() == b"ready\n"
            tell([first, second], b"done")
            tell([first], b"locked")
        finally:
            first.kill()
            second.kill()
    monkeypatch.setattr(s3, "_EXPIRY", 0.3)
    store = machine()
    losses = [loss for each in members for loss in each.tables["curves"]["loss"].to_pylist()]
    assert stored(store, "a" * 16)["loss"].to_pylist() == losses
    found = stored(store, undisturbed.recorded)
    assert pc.unique(found["member"]).to_pylist() == list(range(len(damage.SEEDS)))
    losses = [loss for each in runs for loss in each.tables["curves"]["loss"].to_pylist()]
    assert sorted(found["loss"].to_pylist()) == sorted(losses)


def test_a_slow_holder_keeps_the_lock(machine, members, monkeypatch):
    first, second = machine(), machine()
    monkeypatch.setattr(s3, "_EXPIRY", 1.0)
    with ThreadPoolExecutor(1) as pool, first.files.locked():
        waiting = pool.submit(second.commit, members[1])
        time.sleep(2)
        first.commit(members[0])
        assert not waiting.done()
    assert set(stored(first, "a" * 16)["member"].to_pylist()) == {0, 1}


@pytest.mark.parametrize("stalls", ["before a read", "before a write"])
def test_a_holder_that_stalls_undoes_nothing(machine, members, monkeypatch, stalls):
    first, second = machine(), machine()
    first.commit(members[0])
    monkeypatch.setattr(s3, "_EXPIRY", 0.3)
    monkeypatch.setattr(s3, "_RENEWALS", 0.001)  # As if the whole process were stopped.
    request, pending = "get_object" if "read" in stalls else "put_object", [members[1]]
    send = getattr(first.files._s3, request)

    def late(**arguments):
        if pending and "/curves/" in arguments["Key"]:
            second.commit(pending.pop())
        return send(**arguments)

    monkeypatch.setattr(first.files._s3, request, late)
    with pytest.raises(Error, match="another machine"):
        first.commit(members[2])
    assert set(stored(second, "a" * 16)["member"].to_pylist()) == {0, 1}
    first.commit(members[2])
    assert set(stored(second, "a" * 16)["member"].to_pylist()) == {0, 1, 2}


def test_a_write_whose_answer_was_lost_still_counts(machine, members, monkeypatch):
    store = machine()
    send = store.files._s3.put_object
    monkeypatch.setattr(
        store.files._s3, "put_object", lambda **given: send(**given) and send(**given)
    )
    store.commit(members[0])
    assert set(stored(store, "a" * 16)["member"].to_pylist()) == {0}


def test_large_and_empty_files(machine, monkeypatch):
    files, content = machine().files, os.urandom(9 * 2**20) + b"PAR1"  # It is sent in parts.
    monkeypatch.setattr("pcbias._store.s3._LARGEST_PUT", 10)
    with files.locked():
        for each in (b"", content, b"short"):
            files.write("spectra/a", each)
            assert files.read("spectra/a") == each
            assert files.is_parquet("spectra/a") == (each == content)
        files.delete("spectra/a")
    assert not files.exists("spectra") and not files.is_parquet("spectra/a")
