"""What one call may cost. docs/security.md states each limit."""

import asyncio
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import msgspec

from heartcard_support.errors import InputError

MAX_BODY_BYTES = 32 * 2**20
MAX_RESOURCES = 100_000
MAX_VALUES = 2_500_000
HEAVY_BYTES = 2**20
HEAVY_RESOURCES = 5_000

T = TypeVar("T")

# One thread, so that large charts wait for each other and small ones wait for neither.
_heavy_work = ThreadPoolExecutor(1, "heavy")


class Refusal(InputError):
    """A call that gets no cards. `code` is a FHIR issue type; only the HTTP layer turns it into a status."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def too_long() -> Refusal:
    return Refusal("too-long", f"The body is larger than {MAX_BODY_BYTES >> 20} MB; send fewer resources")


async def in_thread_if(heavy: bool, work: Callable[[], T]) -> T:
    """Keep long work off the event loop. Short work is done before a thread could be woken."""
    return await asyncio.wrap_future(_heavy_work.submit(work)) if heavy else work()


def inflated(body: bytes, encoding: str) -> bytes:
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in ("gzip", "deflate"):
        raise Refusal("not-supported", "Content-Encoding must be gzip or deflate, or be left out")
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
    try:
        body = inflater.decompress(body, MAX_BODY_BYTES + 1)
    except zlib.error:
        raise Refusal("structure", f"The body is not {encoding}, as Content-Encoding says") from None
    if len(body) > MAX_BODY_BYTES:
        raise too_long()
    if not inflater.eof or inflater.unused_data:
        raise Refusal("structure", "The compressed body is cut short, or has more after its end")
    return body


def decoded(decode: Callable[[bytes], T], body: bytes, what: str) -> T:
    """msgspec's messages give a path and a type, never a value."""
    # Tiny values take many times their size in memory. Each takes two bytes or more, so a small body needs no count.
    if len(body) > 2 * MAX_VALUES and (body.count(b",") > MAX_VALUES or body.count(b'"resource"') > MAX_RESOURCES):
        raise Refusal("too-long", f"The body holds more than {MAX_RESOURCES:,} resources or {MAX_VALUES:,} values")
    try:
        return _from_deeper(80, decode, body.removeprefix(b"\xef\xbb\xbf"))
    except msgspec.ValidationError as error:
        raise Refusal("invalid", f"Not {what}: {error}") from None
    except msgspec.DecodeError as error:
        raise Refusal("structure", str(error)) from None
    except UnicodeDecodeError:
        raise Refusal("structure", "JSON is malformed: it is not UTF-8") from None
    except RecursionError:
        raise Refusal("structure", "JSON is nested too deeply") from None


def _from_deeper(frames: int, decode: Callable[[bytes], T], body: bytes) -> T:
    """The stack limits nesting. Elements are decoded again further down it, and what passes here must pass there."""
    return _from_deeper(frames - 1, decode, body) if frames else decode(body)
