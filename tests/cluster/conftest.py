import pytest

from helpers import pcbias, wait_until

# Three conditions. While the file `hold` exists, two of their blocks stop just after a checkpoint,
# so a test can act in the midst of training however fast the machine is.
SWEEP = """
import pathlib, time
import pcbias

GATE = pathlib.Path({gate!r})

@pcbias.measurement(every=2)
def gate(snapshot):
    if snapshot.member == 0 and snapshot.condition.lr > 0.002:
        if snapshot.epoch == 2:
            time.sleep(1.1)  # A checkpoint is now due.
        while snapshot.epoch == 4 and (GATE / "hold").exists():
            (GATE / f"held-{{snapshot.condition.lr}}").touch()
            time.sleep(0.1)
    return 0

grid = pcbias.Grid(depth=3, width=256, epochs=90, lr=[0.002, 0.005, 0.01], members=12)
sweep = pcbias.Sweep("loc", quick=grid, measure=["convergence", gate])

if __name__ == "__main__":
    sweep.main()
"""


@pytest.fixture(scope="session")
def slow(tmp_path_factory):
    """The sweep's file, and its options."""
    folder = tmp_path_factory.mktemp("gate")
    (folder / "held.py").write_text(SWEEP.format(gate=str(folder)))
    return [folder / "held.py", "--preset", "quick", "--checkpoint-every", "1"]


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory, slow):
    store = tmp_path_factory.mktemp("undisturbed") / "store"
    result = pcbias("run", *slow, "--store", store)
    assert result.returncode == 0, result.stderr
    return store


class Gate:
    def __init__(self, folder):
        self._folder = folder

    def wait(self, store):
        """Until some members are stored, and both workers are held with a checkpoint each."""
        wait_until(
            lambda: (
                len(list(self._folder.glob("held-*"))) == 2
                and len(list(store.glob("checkpoints/*.bin"))) == 2
                and any(store.glob("members/*.parquet"))
            )
        )

    def open(self):
        (self._folder / "hold").unlink(missing_ok=True)


@pytest.fixture
def gate(slow, undisturbed):
    for stale in slow[0].parent.glob("held-*"):
        stale.unlink()
    (slow[0].parent / "hold").touch()
    yield (gate := Gate(slow[0].parent))
    gate.open()
