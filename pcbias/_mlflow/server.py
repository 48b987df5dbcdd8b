"""Serves MLflow's UI on loopback, to this user alone.

Every user of a machine can reach its loopback. So MLflow listens on a private Unix socket, and a
small proxy on the TCP port checks who owns each connection. The proxy serves one page of its own,
entrance.html, which a sweep's link opens.
"""

import asyncio
import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path

from pcbias._base.errors import Error, InputError, first_line
from pcbias._base.scratch import scratch_folder
from pcbias._mlflow.backend import VIEW, Backend
from pcbias._mlflow.database import Backup

_HOST = "127.0.0.1"
_LOG = "server.log"
_BACKUP_EVERY = 30  # Seconds.
_GUARD = ["/bin/sh", "-c", "read _; kill -TERM 0"]
_CONNECTIONS = Path("/proc/net/tcp"), Path("/proc/net/tcp6")  # Linux lists each one's owner.
_ESTABLISHED = "01"
_ENTRANCE = "/pcbias/"


def entrance(address: str, experiment_id: str) -> str:
    """A sweep's link on our own server."""
    return f"{address}{_ENTRANCE}{experiment_id}"


def runs_page(address: str, experiment_id: str) -> str:
    """A sweep's link on any server. Without `workflowType` it opens pages for language models."""
    page = f"{address.rstrip('/')}/#/experiments/{experiment_id}/runs"
    return f"{page}?workflowType=machine_learning&viewStateShareKey={VIEW}"


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Can't serve on port {port}: {first_line(error)}. Choose another with --port."
        ) from error


def serve(backend: Backend, backup: Backup, port: int, on_ready: Callable[[str], None]) -> None:
    """Run the server until this process ends."""
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with contextlib.ExitStack() as stack:
        stack.callback(backup.save)
        private = stack.enter_context(scratch_folder()) / "mlflow"
        server = stack.enter_context(_started(backend, private))
        while server.poll() is None and not _answers(private):
            time.sleep(0.2)
        if server.poll() is None:
            stack.enter_context(_gate(listen(port), private))
            on_ready(f"http://{_HOST}:{port}")
        while server.poll() is None:
            backup.save()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(_BACKUP_EVERY)
    log = backend.folder / _LOG
    raise Error(f"MLflow's server stopped with status {server.returncode}. Its log is {log}.")


@contextlib.contextmanager
def _started(backend: Backend, unix_socket: Path) -> Iterator["subprocess.Popen[bytes]"]:
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1"]
    command += ["--uvicorn-opts", shlex.join(["--uds", str(unix_socket)])]
    command += ["--backend-store-uri", backend.uri]
    command += ["--artifacts-destination", backend.artifacts.as_uri()]
    environment = os.environ | {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "PYTHONSAFEPATH": "1",  # Inside a store, its `mlflow` folder must not shadow the package.
    }
    # The guard kills the server's process group when its stdin closes, even if we were killed.
    with (
        subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0) as guard,
        (backend.folder / _LOG).open("w") as output,
        subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=guard.pid,
        ) as server,
    ):
        try:
            yield server
        finally:
            guard.communicate()
            server.wait()


def _answers(unix_socket: Path) -> bool:
    """The server listens only once it has loaded."""
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(unix_socket)) == 0


@contextlib.contextmanager
def _gate(listener: socket.socket, server: Path) -> Iterator[None]:
    """Forward this user's connections to the Unix socket `server`, and close any other."""

    async def admit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if not _is_another_user(writer.get_extra_info("peername"), listener.getsockname()):
                answers, requests = await asyncio.open_unix_connection(server)
                await asyncio.gather(_copy(reader, requests, writer), _copy(answers, writer))

    loop = asyncio.new_event_loop()
    loop.run_until_complete(asyncio.start_server(admit, sock=listener))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(loop.stop)


async def _copy(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    client: asyncio.StreamWriter | None = None,
) -> None:
    """A `client` that asks for the entrance gets it, and its connection is then closed."""
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(2**16):
            # A browser waits for each answer before it asks again, so a request starts a read.
            if client and data.startswith(f"GET {_ENTRANCE}".encode()):
                page = (resources.files(__package__) / "entrance.html").read_bytes()
                head = "HTTP/1.1 200 OK", "Content-Type: text/html", "Connection: close", "", ""
                client.write("\r\n".join(head).encode() + page)
                return
            writer.write(data)
            await writer.drain()


def _is_another_user(client: tuple[str, int], server: tuple[str, int]) -> bool:
    """Root is let in, as it can read the files anyway. A closing socket has no known owner."""
    own, other = (
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
        for host, port in (client, server)
    )
    tables = (path.read_text().splitlines()[1:] for path in _CONNECTIONS if path.exists())
    return any(
        row[3] != _ESTABLISHED or int(row[7]) not in (os.getuid(), 0)
        for table in tables
        for row in map(str.split, table)
        if row[1].endswith(own) and row[2].endswith(other)
    )
