"""Two real ranks on loopback. One network is one member, whichever ranks record it."""

import datetime
import multiprocessing
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import distributed, nn
from torch.distributed.fsdp import fully_shard

from helpers import python, read
from pcbias import Data, InputError, Recorder

X = torch.randn(24, 3, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()


def train(rank, store, seed=0, ranks=(0, 1), shared=True, given=lambda model: model):
    """The ranks' BatchNorm statistics differ, since each sees its own half of the data."""
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
    model = nn.parallel.DistributedDataParallel(model) if shared else model
    optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
    if rank in ranks:
        recorder = Recorder(given(model), Data((X, Y)), name="mine", epochs=2, store=store)
    for _ in range(2):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(X[rank::2]), Y[rank::2]).backward()
        optimiser.step()
        if rank in ranks:
            recorder.record()
    distributed.barrier()
    return model


def run_rank(rank):
    wait = datetime.timedelta(seconds=100)
    distributed.init_process_group("gloo", Path("meet").resolve().as_uri(), wait, 2, rank)
    warnings.simplefilter("error", UserWarning)
    alone = train(rank, None, ranks=()).state_dict()
    for store, ranks in {"first": [0], "second": [1], "both": [0, 1]}.items():
        recorded = train(rank, store, ranks=ranks, given=nn.Sequential).state_dict()
        assert all(map(torch.equal, recorded.values(), alone.values()))
    for seed in (0, 1):
        train(rank, "inner", seed, given=lambda model: model.module)
    train(rank, "apart", shared=False)
    with warnings.catch_warnings(record=True, action="always") as caught:
        train(rank, "inner", given=lambda model: model.module)
    with Path("warnings").open("a") as file:
        file.writelines(f"{each.message}\n" for each in caught)
    with pytest.raises(InputError, match="sharded"):
        Recorder(fully_shard(nn.Linear(3, 2)), Data((X, Y)), name="mine", epochs=1)


def test_one_network_is_one_member(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    ranks = python(__file__, cwd=tmp_path, env=environment)
    assert ranks.returncode == 0, ranks.stderr
    stores = "first", "second", "both", "inner", "apart"
    assert [len(read(tmp_path / store, "members")) for store in stores] == [1, 1, 1, 2, 2]
    first, second = (read(tmp_path / store, "curves").loss for store in stores[:2])
    assert not np.array_equal(first, second)
    assert (tmp_path / "warnings").read_text().count("identical to its member 0") == 1


if __name__ == "__main__":
    torch.optim.SGD(nn.Linear(1, 1).parameters())  # Its slow imports are made once for both ranks.
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=run_rank, args=(rank,)) for rank in (0, 1)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))
