"""The MLLP listener: a frame in, its triggers committed, then its acknowledgement out."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from ipaddress import IPv6Address, ip_address, ip_network
from itertools import islice
from pathlib import Path
from typing import Any

from hl7.mllp import start_hl7_server

from cds_hooks import metrics
from cds_hooks.recording import StoreError
from clinical_questions.assessor import log_failure
from heartcard.engine_settings import Hl7Settings
from heartcard.hl7v2.messages import Fault, Message, Undecodable, acknowledgements, messages_in
from heartcard.hl7v2.triggers import Rules, Trigger
from heartcard_support.errors import InputError

MAX_FRAME_BYTES = 2**20
"""Of a longer frame, such as a report with a PDF in it, only this much is kept."""
MAX_BATCH = 1000
MAX_CONNECTIONS = 100
FRAME_SECONDS = 30

_START, _END = b"\x0b", b"\x1c\r"
_NOT_ASCII = bytes(range(0x80, 0x100))
_LOOPBACK = ("127.0.0.1", "::1", "localhost")

Commit = Callable[[Sequence[Trigger]], Awaitable[list[str]]]

log = logging.getLogger("heartcard")


class Listener:
    def __init__(self, settings: Hl7Settings, folder: Path, rules: Rules, commit: Commit) -> None:
        """Raises InputError."""
        if settings.host not in _LOOPBACK and not settings.senders:
            raise InputError("hl7.senders: MLLP has no passwords, so list the addresses that may connect to hl7.host")
        try:
            self._senders = [ip_network(sender) for sender in settings.senders or ("127.0.0.0/8", "::1")]
        except ValueError as error:
            raise InputError(f"hl7.senders: {error}; give addresses or networks, such as 10.1.2.0/24") from None
        if any(network.prefixlen == 0 for network in self._senders):
            raise InputError("hl7.senders: this would let in anybody; list the engines' own addresses or networks")
        self._tls = _tls(settings, folder)
        self._enhanced = settings.enhanced_mode
        self._character_set = settings.character_set
        self._rules = rules
        self._commit = commit
        self._connections: set[asyncio.Task[Any]] = set()

    async def serve(self, listening: socket.socket) -> None:
        """Until cancelled."""
        server = await start_hl7_server(self._connected, sock=listening, ssl=self._tls, limit=MAX_FRAME_BYTES)
        try:
            await asyncio.Event().wait()
        finally:
            server.close()
            for task in self._connections:
                task.cancel()

    def allows(self, host: str) -> bool:
        address = ip_address(host)
        if isinstance(address, IPv6Address) and address.ipv4_mapped:
            address = address.ipv4_mapped
        return any(address in network for network in self._senders)

    async def _connected(self, reader: Any, writer: Any) -> None:
        task = asyncio.current_task()
        assert task
        try:
            host = (writer.get_extra_info("peername") or ("0.0.0.0",))[0]
            if not self.allows(host) or len(self._connections) >= MAX_CONNECTIONS:
                metrics.HL7_MESSAGES.labels("connection-refused").inc()
                why = "too many are open" if self.allows(host) else "it is not in hl7.senders"
                log.warning("an MLLP connection from %s was refused: %s", host, why)
                return
            self._connections.add(task)
            # Engines hold a connection for months, and one that a firewall has dropped must not hold its place.
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            with suppress(OSError, EOFError, asyncio.CancelledError):
                while await _at_frame(reader):
                    async with asyncio.timeout(FRAME_SECONDS):
                        for reply in await self.replies(*await _rest_of_frame(reader)):
                            writer.writeblock(reply)
                        await writer.drain()
        finally:
            self._connections.discard(task)
            writer.close()

    async def replies(self, frame: bytes, cut_short: bool = False) -> list[bytes]:
        """A batch is taken whole or not at all, and is answered for its first message, or for the first at fault."""
        first: Message | None = None
        message: Message | None = None
        fault: Fault
        triggers: list[Trigger] = []
        if cut_short:
            # The cut may have split a character.
            frame = frame.rstrip(_NOT_ASCII)
        try:
            for count, message in enumerate(islice(messages_in(frame, self._character_set), MAX_BATCH + 1)):
                first = first or message
                if count == MAX_BATCH or (count and cut_short):
                    raise Fault(102, f"A batch may hold {MAX_BATCH:,} messages and 1 MB; send them one by one")
                triggers += self._rules.triggers(message, time.time(), cut_short)
                if count:
                    await asyncio.sleep(0)
            for result in await self._commit(triggers) if triggers else ["dropped"]:
                metrics.HL7_MESSAGES.labels(result).inc()
            return acknowledgements(first, None, self._enhanced)
        except Undecodable as error:
            message, fault = error.header, error
        except Fault as error:
            fault = error
        except StoreError:
            fault = Fault(207, "The message could not be stored; send it again later", try_again=True)
        except Exception as error:
            log_failure("hl7", error)
            fault = Fault(207, "A fault of Heartcard's stopped the message")
        metrics.HL7_MESSAGES.labels("try-again" if fault.try_again else "rejected").inc()
        log.warning("an HL7 message was not accepted: %s", fault)
        return acknowledgements(message, fault, self._enhanced)


async def _at_frame(reader: asyncio.StreamReader) -> bool:
    """Some senders put a line end between frames. Anything else is not MLLP, such as a web page's request."""
    while (byte := await reader.read(1)) and byte in b"\r\n\0 ":
        await asyncio.sleep(0)
    if byte and byte != _START:
        metrics.HL7_MESSAGES.labels("not-mllp").inc()
        log.warning("an MLLP connection was closed: what it sent did not begin with the byte 0x0B")
    return byte == _START


async def _rest_of_frame(reader: asyncio.StreamReader) -> tuple[bytes, bool]:
    """And whether it was cut short. The library's `readblock` would lose the header of a long one."""
    head = b""
    while True:
        try:
            rest = await reader.readuntil(_END)
        except asyncio.LimitOverrunError as overrun:
            part = await reader.readexactly(overrun.consumed)
            head = head or part[:MAX_FRAME_BYTES]
        else:
            return head or rest.removesuffix(_END), bool(head)


def _tls(settings: Hl7Settings, folder: Path) -> ssl.SSLContext | None:
    if not settings.tls_cert:
        if settings.tls_key or settings.tls_client_ca:
            raise InputError("hl7.tls_key and hl7.tls_client_ca need hl7.tls_cert")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(folder / settings.tls_cert, settings.tls_key and folder / settings.tls_key, password="")
        if settings.tls_client_ca:
            context.load_verify_locations(folder / settings.tls_client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise InputError(f"hl7.tls_*: cannot use these files ({error}); give PEM files, the key unencrypted") from None
    return context
