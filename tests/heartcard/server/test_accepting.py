"""The event loop's way with a burst of new connections."""

import asyncio
import socket
from contextlib import ExitStack

import pytest

uvloop = pytest.importorskip("uvloop")

BURST = 50


def turns_to_accept_a_burst(loop_factory):
    accepted = []

    class Accepted(asyncio.Protocol):
        def connection_made(self, transport):
            accepted.append(transport)
            transport.close()

    async def count():
        with ExitStack() as clients:
            listener = socket.create_server(("127.0.0.1", 0))
            server = await asyncio.get_running_loop().create_server(Accepted, sock=listener)
            for _ in range(BURST):
                clients.enter_context(socket.create_connection(listener.getsockname()))
            turns = 0
            while len(accepted) < BURST:
                await asyncio.sleep(0)
                turns += 1
            server.close()
            await asyncio.sleep(0.01)
            return turns

    with asyncio.Runner(loop_factory=loop_factory) as runner:
        return runner.run(count())


def test_a_burst_is_accepted_at_once():
    from heartcard.server.accepting import Loop

    assert turns_to_accept_a_burst(Loop) < BURST / 5


def test_plain_uvloop_still_takes_a_turn_for_each_connection():
    """When this fails, the subclass can go."""
    assert turns_to_accept_a_burst(uvloop.Loop) >= BURST
