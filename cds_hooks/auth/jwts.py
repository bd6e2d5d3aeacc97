"""Client JWTs, checked as the specification's "Trusting CDS Clients" and its best practices describe."""

import asyncio
import logging
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from hashlib import sha256
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import jwt
import msgspec

from cds_hooks.auth.clients import not_signed_in
from cds_hooks.outbound import Allowance, new_client
from cds_hooks.recording import RECORD_SECONDS, Caller, Store, StoreError
from fhir_mapping.chart.files import read_bytes
from fhir_mapping.times import DAY, HOUR

ALGORITHMS = ("ES384", "RS384")
CLOCK_SKEW = 60
LONGEST_LIFE = HOUR
REREAD_AFTER = 300
REREAD_AT_MOST_EVERY = 5

# Of the public sandbox's key, whose private half is in its repository. Anybody can sign with it, under any name.
_SANDBOX_X = "dw_JGR8nB2I6XveNxUOl2qk699ZPLM2nYI5STSdiEl9avAkrm3CkfYMbrrjr8laB"
_REQUIRED = ["iss", "aud", "exp", "iat", "jti"]

log = logging.getLogger("heartcard")


class _Untrusted(Exception):
    """Its text is ours, and safe to log."""


class _Keys(msgspec.Struct):
    keys: list[dict[str, Any]]


def usable_keys(document: bytes) -> dict[tuple[str, str], jwt.PyJWK]:
    """By `kid` and algorithm. Raises ValueError if it is no key set."""
    keys = {}
    for key in msgspec.json.decode(document, type=_Keys).keys:
        is_public_knowledge = "d" in key or _SANDBOX_X in str(key.get("x"))
        algorithm = key.get("alg") or ("RS384" if key.get("kty") == "RSA" else "ES384")
        if algorithm in ALGORITHMS and key.get("use", "sig") == "sig" and not is_public_knowledge:
            with suppress(jwt.PyJWTError, KeyError, TypeError, ValueError):
                keys[key["kid"], algorithm] = jwt.PyJWK(key, algorithm)
    return keys


class KeySet:
    """Read again when it is old or lacks a key, so that an issuer can add and withdraw keys with no restart."""

    def __init__(self, client: str, source: str | Path) -> None:
        self.source = source
        self._client = client
        self._keys: dict[tuple[str, str], jwt.PyJWK] = {}
        self._read_at = self._tried_at = -inf
        self._reading: asyncio.Task[None] | None = None

    async def key(self, kid: str, algorithm: str, deadline: float) -> jwt.PyJWK:
        now = time.monotonic()
        if (kid, algorithm) not in self._keys or now - self._read_at > REREAD_AFTER:
            if now - self._tried_at >= REREAD_AT_MOST_EVERY:
                self._tried_at, self._reading = now, asyncio.create_task(self._read())
            if self._reading and not self._reading.done():
                await asyncio.wait([self._reading], timeout=(deadline - now) / 2)
        # An issuer's outage is bridged, but not for ever.
        if (kid, algorithm) not in self._keys or now - self._read_at > DAY:
            raise _Untrusted("no such key in the client's key set")
        return self._keys[kid, algorithm]

    async def _read(self) -> None:
        try:
            if isinstance(self.source, Path):
                document = read_bytes(self.source)
            else:
                async with asyncio.timeout(5), new_client() as http, http.stream("GET", self.source) as response:
                    document = await Allowance(2**20).read(response.raise_for_status())
            self._keys, self._read_at = usable_keys(document), time.monotonic()
        except (httpx.HTTPError, OSError, ValueError, RecursionError) as error:
            log.error("the key set of client %s could not be read: %s", self._client, type(error).__name__)


class Issuer(NamedTuple):
    client: str
    iss: str
    keys: KeySet
    tenants: Collection[str] = ()
    subjects: Collection[str] = ()


class Issuers:
    def __init__(self, issuers: Sequence[Issuer], public_url: str) -> None:
        """`public_url` is this service as clients see it. A request's own Host header proves nothing."""
        self._by_iss = {issuer.iss: issuer for issuer in issuers}
        self._public_url = public_url.rstrip("/")

    async def admit(self, token: str, path: str, store: Store, deadline: float) -> Caller:
        try:
            issuer, claims = await self._verified(token, path, deadline)
            client = f"{issuer.client}/{claims['tenant']}" if claims.get("tenant") else issuer.client
            token_id = sha256(ascii((issuer.iss, claims["jti"])).encode()).hexdigest()
            patience = max(deadline - RECORD_SECONDS, time.monotonic() + RECORD_SECONDS)
            if not await store.first_use(token_id, claims["exp"] + 2 * CLOCK_SKEW, patience):
                raise _Untrusted("it has been used before")
        except StoreError:
            # A refusal would look like "nothing to tell". This way the clinician learns that we are unavailable.
            return Caller(client, deadline, replay_checked=False)
        except (_Untrusted, jwt.PyJWTError, TypeError, ValueError, OverflowError, RecursionError) as error:
            log.warning("a JWT was refused: %s", error if isinstance(error, _Untrusted) else type(error).__name__)
            raise not_signed_in() from None
        return Caller(client, deadline)

    async def _verified(self, token: str, path: str, deadline: float) -> tuple[Issuer, dict[str, Any]]:
        unverified = jwt.decode_complete(token, options={"verify_signature": False})
        header = unverified["header"]
        if not (issuer := self._by_iss.get(unverified["payload"].get("iss"))):
            raise _Untrusted("its issuer is not a configured client")
        if header.get("alg") not in ALGORITHMS or "kid" not in header or str(header.get("typ")).upper() != "JWT":
            raise _Untrusted("its header needs kid, typ JWT, and alg ES384 or RS384")
        source = issuer.keys.source
        if isinstance(source, str) and header.get("jku", source) != source:
            raise _Untrusted("its jku is not the client's jwks_url")
        claims = jwt.decode(
            token,
            await issuer.keys.key(header["kid"], header["alg"], deadline),
            ALGORITHMS,
            options={"require": _REQUIRED, "enforce_minimum_key_length": True},
            # Epic has one audience, typed in by hand, for a service and its feedback.
            audience=[self._public_url + path, self._public_url + path.removesuffix("/feedback")],
            leeway=CLOCK_SKEW,
        )
        _check_claims(claims, issuer)
        return issuer, claims


def _check_claims(claims: dict[str, Any], issuer: Issuer) -> None:
    if claims["exp"] > time.time() + LONGEST_LIFE + CLOCK_SKEW:
        raise _Untrusted("it is valid for more than an hour")
    tenant = claims.get("tenant")
    if tenant is not None and not (isinstance(tenant, str) and tenant.isprintable() and len(tenant) <= 256):
        raise _Untrusted("its tenant is not a short text")
    wrong_tenant = issuer.tenants and tenant not in issuer.tenants
    wrong_subject = issuer.subjects and claims.get("sub") not in issuer.subjects
    if wrong_tenant or wrong_subject:
        raise _Untrusted("its tenant or sub is not among the client's")
