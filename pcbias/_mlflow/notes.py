"""A run's description in MLflow: what its user wrote, and then the current findings."""

import itertools

from mlflow import MlflowClient
from mlflow.entities import Run, RunTag

from pcbias._mlflow.experiments import text_hash

_NOTE, _OURS = "mlflow.note.content", "pcbias.note"  # The latter has a hash of each line of ours.
_LONGEST = 5000  # Characters in a description.


def show_findings(client: MlflowClient, run: Run, findings: str) -> None:
    """Replace the lines that pcbias wrote. Any other line, or an edited one, is the user's."""
    if not _changes(run, findings):
        return
    run = client.get_run(run.info.run_id)  # The user may have written since it was read.
    client.log_batch(run.info.run_id, tags=[RunTag(*tag) for tag in _changes(run, findings)])


def _changes(run: Run, findings: str) -> set[tuple[str, str]]:
    before = {key: run.data.tags.get(key, "") for key in (_NOTE, _OURS)}
    users = _users_text(before[_NOTE], set(before[_OURS].split()))
    room = max(0, _LONGEST - len(users) - 2)
    ours = f"{findings}\n"[: room + 1].rpartition("\n")[0].strip()
    after = {
        _NOTE: "\n\n".join(part for part in (users, ours) if part),
        _OURS: " ".join(text_hash(line.strip()) for line in ours.split("\n") if line),
    }
    return after.items() - before.items()


def _users_text(note: str, hashes: set[str]) -> str:
    lines = note.split("\n")
    # Release 0.2.0 kept one hash, of all its lines together.
    for start, end in itertools.combinations(range(len(lines) + 1), 2) if len(hashes) == 1 else ():
        if text_hash("\n".join(lines[start:end]).rstrip()) in hashes:
            lines = lines[:start] + lines[end:]
            break
    return "\n".join(line for line in lines if text_hash(line.strip()) not in hashes).strip("\r\n")
