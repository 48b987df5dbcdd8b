"""infra/slurm.sbatch under a real Slurm, on two nodes that are separate hosts."""

import json
import shutil
import sys
import time
from pathlib import Path

import pytest

from helpers import ROOT, assert_same_results, read, wait_until
from hosts import needs_root, network
from mlflow_runs import runs

_PROGRAMS = "slurmctld", "slurmd", "munged"
_HERE = all(shutil.which(name, path="/usr/sbin:/usr/bin") for name in _PROGRAMS)
pytestmark = [needs_root, pytest.mark.skipif(not _HERE, reason="needs slurm-wlm and munge")]

CONFIG = """
ClusterName=test
SlurmctldHost=laptop
SlurmUser=root
AuthInfo=socket=/run/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir=/run/spool
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
DefMemPerCPU=3000
SchedulerParameters=sched_interval=2
MpiDefault=none
ReturnToService=2
NodeName=head,worker CPUs=2 RealMemory=6000
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    """A function that runs a command where jobs are submitted."""
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
    (folder / "munge.key").write_bytes(bytes(range(128)))
    active = f"PATH={Path(sys.executable).parent}:$PATH"
    prefix = f"export {active} SLURM_CONF={folder}/slurm.conf; cd {folder}"
    munged = "munged --force --key-file munge.key --socket /run/munge.socket --pid-file /run/m.pid"
    munged += " --log-file /run/m.log --seed-file /run/m.seed 2> /dev/null"
    with network(folder, "head", "worker", shared_code=True) as (laptop, *nodes):
        for host, daemon in zip((laptop, *nodes), ("slurmctld", "slurmd", "slurmd"), strict=True):
            host.run(f"{prefix}; {munged.replace('munge.key', f'{folder}/munge.key')}; {daemon}")
        wait_until(lambda: "2 idle" in laptop.run(f"{prefix}; sinfo -h -o '%D %t'"))
        yield lambda script: laptop.run(f"{prefix}; {script}")


# Each job's member waits for the other's, and notes what its worker was given.
TOGETHER = """
import json, os, pathlib, time
import pcbias

@pcbias.measurement
def meet(snapshot):
    import ray

    if ray.is_initialized():  # Past its tryout.
        folder = os.environ["TMPDIR"]
        found = {"home": os.environ["HOME"], "folder": folder, "mode": os.stat(folder).st_mode}
        notes = pathlib.Path(os.environ["SLURM_SUBMIT_DIR"])
        note = notes / f"{os.environ['SLURM_JOB_ID']}.json"
        note.write_text(json.dumps(found | ray.cluster_resources()))
        while len(list(notes.glob("*.json"))) < 2:
            time.sleep(0.2)
    return 0

sweep = pcbias.Sweep("s", quick=pcbias.Grid(width=4, epochs=1, members=1), measure=[meet])
"""


def test_two_jobs_share_their_nodes(slurm, tmp_path):
    (tmp_path / "together.py").write_text(TOGETHER)
    submit = f"cd {tmp_path}; sbatch --parsable --nodes 2 --cpus-per-task 1 --mem 2000"
    jobs = [
        slurm(f"{submit} {ROOT}/infra/slurm.sbatch together.py --store {store}").strip()
        for store in "ab"
    ]
    wait_until(lambda: not slurm("squeue -h").strip(), 600)
    for job, store in zip(jobs, "ab", strict=True):
        output = (tmp_path / f"slurm-{job}.out").read_text()
        assert "ExitCode=0:0" in slurm(f"scontrol show job {job}"), output
        assert "error" not in output.lower() and "Traceback" not in output, output
        assert list(read(tmp_path / store, "members").state) == ["done"]
        found = json.loads((tmp_path / f"{job}.json").read_text())
        assert found["home"] == slurm("echo -n $HOME") and found["CPU"] == 2
        assert found["object_store_memory"] == pytest.approx(2 * 0.3 * 2000 * 2**20)
        assert found["mode"] & 0o777 == 0o700 and not Path(found["folder"]).exists()


def test_a_job_stops_when_a_node_cant_start(slurm, tmp_path):
    broken = "--export ALL,PYTHONHOME=/nowhere --cpus-per-task 1 --nodelist head --output log"
    job = slurm(f"cd {tmp_path}; sbatch --parsable {broken} {ROOT}/infra/slurm.sbatch loc").strip()
    wait_until(lambda: "ExitCode=1:0" in slurm(f"scontrol show job {job}"))
    assert (tmp_path / "log").read_text().endswith("Ray didn't start on head.\n")


def test_a_job_requeues_itself_near_its_limit_and_resumes(slurm, slow, undisturbed, gate, tmp_path):
    store, log = tmp_path / "store", tmp_path / "job.log"
    sweep = " ".join(map(str, [*slow, "--store", store]))
    options = f"--parsable --nodes 2 --cpus-per-task 1 --time 30 --output {log}"
    job = slurm(f"cd {tmp_path}; sbatch {options} {ROOT}/infra/slurm.sbatch {sweep}").strip()
    gate.wait(store)
    slurm(f"scontrol update job {job} TimeLimit=3")  # Slurm's own warning is now due.
    wait_until(lambda: "back in the queue" in log.read_text(), 180)
    kept = len(read(store, "members"))
    gate.open()
    wait_until(lambda: slurm(f"squeue -h -j {job} -o %t").strip() == "PD")
    slurm(f"scontrol update job {job} TimeLimit=30")
    time.sleep(11)  # For the first run's credential to expire.
    slurm(f"scontrol update job {job} StartTime=now || true")  # It may have started by itself.
    wait_until(lambda: not slurm("squeue -h").strip(), 300)

    output = log.read_text()
    assert "ExitCode=0:0" in slurm(f"scontrol show job {job}") and "Traceback" not in output, output
    assert output.count("Joining Ray") == 2
    assert 0 < kept < 36 and f"{kept} stored, {36 - kept} to train" in output
    assert set(read(store, "members").host) == {"head", "worker"}
    assert_same_results(store, undisturbed, exact=True)
    assert {run.info.status for run in runs(store).values()} == {"FINISHED"}
