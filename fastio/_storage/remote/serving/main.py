"""The helper's loop, and the functions that its parent may call."""

from __future__ import annotations

import asyncio
import contextlib
import os
import pickle
import resource
import socket
from typing import Any

from fastio._storage.remote.messages import HEARTBEAT_SECONDS, SIZE, framed
from fastio._storage.remote.serving import fetching, listing, writing
from fastio._storage.remote.serving.calls import Call

_FUNCTIONS: dict[str, Any] = {
    "pin": listing.pin,
    "look": listing.look,
    "list": listing.listed,
    "fill": fetching.fill,
    "read": fetching.read,
    "download": fetching.download,
    **writing.FUNCTIONS,
}


async def _answer(connection: socket.socket) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=connection)

    async def send(kind: str, value: Any) -> None:
        for part in framed((kind, value)):
            writer.write(part)
        await writer.drain()

    with contextlib.closing(writer), contextlib.suppress(ConnectionError, EOFError):
        (nbytes,) = SIZE.unpack(await reader.readexactly(SIZE.size))
        name, arguments = pickle.loads(await reader.readexactly(nbytes))
        call = Call(send)
        work = asyncio.ensure_future(_outcome(_FUNCTIONS[name](call, *arguments)))
        hang_up = asyncio.ensure_future(_outcome(reader.read()))
        try:
            while True:
                await asyncio.wait(
                    [work, hang_up], timeout=HEARTBEAT_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                if work.done() or hang_up.done():
                    break
                writer.writelines(framed(("progress", (call.done_nbytes, call.total_nbytes))))
            if work.done():
                await send(*work.result())
        finally:
            work.cancel()
            hang_up.cancel()


async def _outcome(work: Any) -> tuple[str, Any]:
    try:
        return "result", await work
    except Exception as error:
        return "error", error


async def _serve() -> None:
    control, parent = socket.socket(fileno=0), os.getppid()
    running: set[asyncio.Task[None]] = set()

    def accept() -> None:
        try:
            data, fds, _, _ = socket.recv_fds(control, 1, 1)
        except ConnectionError:
            data = b""
        if not data:
            os._exit(0)
        for fd in fds:
            running.add(task := asyncio.create_task(_answer(socket.socket(fileno=fd))))
            task.add_done_callback(running.discard)

    asyncio.get_running_loop().add_reader(control, accept)
    while os.getppid() == parent:  # A process that C code has forked may hold the socket open.
        await asyncio.sleep(1)
    os._exit(0)


def serve() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most if most > 0 else 10240, most))
    asyncio.run(_serve())
