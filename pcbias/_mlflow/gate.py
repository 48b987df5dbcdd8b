"""Lets this user alone through to a server. Every user of a machine can reach its loopback."""

import asyncio
import contextlib
import os
import socket
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

_CONNECTIONS = Path("/proc/net/tcp"), Path("/proc/net/tcp6")  # Linux lists each one's owner.
_ESTABLISHED = "01"


@contextlib.contextmanager
def gate(listener: socket.socket, server: Path) -> Iterator[None]:
    """Pass the listener's connections on to the Unix socket `server`."""

    async def admit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            if not _is_anothers(writer.get_extra_info("peername"), listener.getsockname()):
                answers, requests = await asyncio.open_unix_connection(server)
                await asyncio.gather(_copy(reader, requests), _copy(answers, writer))

    loop = asyncio.new_event_loop()
    loop.run_until_complete(asyncio.start_server(admit, sock=listener))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(loop.stop)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()


def _is_anothers(client: tuple[str, int], server: tuple[str, int]) -> bool:
    """Root counts as the user, as it does for their files. A closing socket has no owner."""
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
