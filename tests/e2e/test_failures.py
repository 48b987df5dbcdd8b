"""What goes wrong inside a trial, planted in real Ray workers."""

import os
import re

from helpers import BLANK_FIGURES, assert_same_results, call, fill, pcbias, read

# Python runs this at the start of every process. In Ray's workers, the seed picks a fault.
FAULTS = """
import os, sys, time

if any(word.endswith("default_worker.py") for word in sys.orig_argv):
    import torch
    from pcbias._training.ensemble import Ensemble

    train = Ensemble.__iter__

    def faulty(self):
        seed, started_at = self._condition.seed, self._epoch
        if seed == 1:
            raise ValueError("planted")
        if seed == 2 and len(self._members) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        for share in train(self):
            yield share
            if seed == 3 and started_at == 0 and self.between_epochs:
                if self._epoch == 2:  # Unless it resumes from a checkpoint, it dies every time.
                    os.kill(os.getpid(), 9)
                time.sleep(1.1)

    Ensemble.__iter__ = faulty
"""
SETTINGS = {"width": 4, "epochs": 3, "lr": 0.02, "members": 4, "precision": "float64"}


def test_an_error_memory_and_a_killed_worker_each_cost_only_what_they_must(tmp_path, capsys):
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    (tmp_path / "mine.py").write_text(
        f"{BLANK_FIGURES}from pcbias import Grid, Sweep\n"
        f"sweep = Sweep('test', quick=Grid(seed=[0, 1, 2, 3], **{SETTINGS}), measure='convergence')"
    )
    store, environment = tmp_path / "store", os.environ | {"PYTHONPATH": str(tmp_path)}
    options = ["--store", store, "--checkpoint-every", 1]
    result = pcbias("run", tmp_path / "mine.py", *options, env=environment)
    assert result.returncode == 1 and "4 members are not stored" in result.stderr
    assert "Traceback" not in result.stderr
    assert "out of memory" in result.stderr and "worker died" in result.stderr
    members = read(store, "members").merge(read(store, "conditions"))
    assert members.groupby("seed").state.agg(set).tolist() == [
        {"done"},
        {"failed"},
        {"done"},
        {"done"},
    ]
    assert not list((store / "checkpoints").iterdir())
    output = call(capsys, "status", store)[1]
    assert re.search(r"test +4 +12 +0 +0 +4", output) and "ValueError: planted" in output

    fill(store, seed=[0, 1, 2, 3], **SETTINGS)
    fill(tmp_path / "undisturbed", seed=[0, 1, 2, 3], **SETTINGS)
    assert_same_results(store, tmp_path / "undisturbed")
