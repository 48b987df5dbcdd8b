import pytest

from helpers import pcbias, sets

# Three conditions whose blocks take several seconds each: long enough to be interrupted.
SLOW = sets(depth=3, width=256, whiten="none", labels="real", amplify="none", epochs=90)
SLOW += [*sets(lr="0.002,0.005,0.01", members=12), "--checkpoint-every", "1"]


@pytest.fixture(scope="session")
def slow():
    return SLOW


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    store = tmp_path_factory.mktemp("undisturbed") / "store"
    result = pcbias("run", "loc", "--store", store, *SLOW)
    assert result.returncode == 0, result.stderr
    return store
