"""A temporary folder that is removed however this process ends.

After `kill -9` a second process removes it. This file is that process's script, so it imports the
standard library alone. If that was killed too, the next folder's maker removes it.
"""

import contextlib
import fcntl
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

# A socket's path may have 103 bytes, of which Ray takes 70. Ray also splits commands at spaces.
_USABLE = re.compile(r"[\w./-]{1,33}", re.ASCII)
_SHORT_PARENTS = ("/tmp", "/var/tmp", "/dev/shm")
# It is locked while its folder is in use. A shared file system may hide other hosts' locks.
_MARK = f"in-use-on-{os.uname().nodename}"
_LAST_WRITES = 3.0  # Seconds in which a worker may still write, before it sees that it is alone.


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A short, plain path to a new folder in $TMPDIR. It is a link if the real path won't do.

    Only this user can enter it. A process that has this path as its TMPDIR ends with the folder.
    """
    folder = Path(tempfile.gettempdir(), f"pcbias-{secrets.token_hex(5)}")
    _clear_abandoned(folder.parent)
    with contextlib.ExitStack() as stack:
        cleaner = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, folder],
            stdin=subprocess.PIPE,  # The system closes it when this process dies.
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        stack.callback(stack.enter_context(cleaner).kill)
        stack.callback(_clear, folder)
        folder.mkdir(0o700)
        mark = stack.enter_context((folder / "new").open("w"))
        with contextlib.suppress(OSError):  # Where there are no locks, it stays unmarked.
            fcntl.flock(mark, fcntl.LOCK_EX)
            (folder / "new").rename(folder / _MARK)
        if (path := _short_path(folder)) != folder:
            path.symlink_to(folder)
        yield path


def _short_path(folder: Path) -> Path:
    if _USABLE.fullmatch(str(folder)):
        return folder
    parents = (parent for parent in _SHORT_PARENTS if os.access(parent, os.W_OK))
    return Path(next(parents, folder.parent), folder.name)


def _clear_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"pcbias-{'[0-9a-f]' * 10}"):
        # The folder is in use, or isn't this user's on this host, if any of this fails.
        with contextlib.suppress(OSError), (folder / _MARK).open("r+") as mark:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if folder.stat().st_uid == os.getuid() and not folder.is_symlink():
                _clear(folder)


def _clear(folder: Path) -> None:
    path = _short_path(folder)
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if b"TMPDIR=" + bytes(path) in (process / "environ").read_bytes().split(b"\0"):
                os.kill(int(process.name), signal.SIGKILL)
    if path.is_symlink():
        path.unlink(missing_ok=True)
    for each in {folder, path}:  # A late writer makes a real folder where the link was.
        shutil.rmtree(each, ignore_errors=True)


if __name__ == "__main__":
    for ending in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # Slurm signals every process.
        signal.signal(ending, signal.SIG_IGN)
    sys.stdin.read()
    for pause in (0, _LAST_WRITES):
        time.sleep(pause)
        _clear(Path(sys.argv[1]))
