"""uvloop, made to accept every waiting connection at each turn, as asyncio's slower loop does.

It takes only one. A surge would then wait unseen in the kernel for many seconds, and never reach the limit on
concurrent calls that refuses it at once.
"""

import asyncio
import socket
from contextlib import suppress
from typing import Any

import uvloop


class Loop(uvloop.Loop):
    async def create_server(self, protocol_factory: Any, *address: Any, **options: Any) -> Any:
        # uvicorn brings its own socket. Any other listener is served as usual.
        if "sock" not in options:
            return await super().create_server(protocol_factory, *address, **options)
        options["sock"].listen(options.get("backlog", 100))
        return _Acceptor(self, options["sock"], protocol_factory, options.get("ssl"))


class _Acceptor:
    """As much of `asyncio.Server` as uvicorn uses."""

    def __init__(self, loop: Loop, listener: socket.socket, protocol_factory: Any, ssl: Any) -> None:
        self._loop, self._listener, self._protocol_factory, self._ssl = loop, listener, protocol_factory, ssl
        self._connecting: set[asyncio.Task[None]] = set()
        listener.setblocking(False)
        self._watch()

    def close(self) -> None:
        self._loop.remove_reader(self._listener)
        self._listener.close()

    async def wait_closed(self) -> None:
        """uvicorn waits for its connections itself."""

    def _watch(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener, self._accept_all)

    def _accept_all(self) -> None:
        try:
            while True:
                task = self._loop.create_task(self._connect(self._listener.accept()[0]))
                self._connecting.add(task)
                task.add_done_callback(self._connecting.discard)
        except (BlockingIOError, ConnectionAbortedError):
            pass
        except OSError:
            # Out of file descriptors: trying again at once would spin.
            self._loop.remove_reader(self._listener)
            self._loop.call_later(0.1, self._watch)

    async def _connect(self, connection: socket.socket) -> None:
        with suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.connect_accepted_socket(self._protocol_factory, connection, ssl=self._ssl)
