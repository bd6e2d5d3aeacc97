"""Who is calling: an API key or a client JWT, each as a Bearer token."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Protocol

from cds_hooks.limits import Refusal
from cds_hooks.recording import Caller, Store


def not_signed_in() -> Refusal:
    """The same whatever was wrong. The reason is for the log."""
    return Refusal("login", "Send a valid API key or client JWT as `Authorization: Bearer <token>`")


class Authenticator(Protocol):
    async def admit(self, token: str, path: str, store: Store, deadline: float) -> Caller:
        """Raises Refusal."""


class Clients:
    def __init__(self, api_keys: Mapping[str, str], issuers: Authenticator | None = None) -> None:
        """`api_keys` are by client."""
        # The time taken to look up a digest tells nothing about a key.
        self._by_digest = {sha256(key.encode()).digest(): client for client, key in api_keys.items()}
        self._issuers = issuers

    async def admit(self, token: str, path: str, store: Store, deadline: float) -> Caller:
        if client := self._by_digest.get(sha256(token.encode("latin-1")).digest()):
            return Caller(client, deadline)
        if self._issuers and token:
            return await self._issuers.admit(token, path, store, deadline)
        raise not_signed_in()


class Anybody:
    """For the demo only."""

    async def admit(self, token: str, path: str, store: Store, deadline: float) -> Caller:
        return Caller("demo", deadline)
