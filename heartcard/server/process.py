"""The process around the application: its socket, TLS, workers and log."""

import logging
import os
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import extract_tb
from typing import Any

import msgspec
import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from fhir_mapping.times import iso
from heartcard_support.errors import InputError

SHUTDOWN_SECONDS = 8


class JsonLines(logging.Formatter):
    """Libraries put URLs and values in a message's arguments and in exceptions' texts, so neither is written."""

    def format(self, record: logging.LogRecord) -> str:
        event = record.getMessage() if record.name == "heartcard" else str(record.msg).partition("\n")[0]
        line: dict[str, Any] = {
            "time": iso(record.created),
            "level": record.levelname.lower(),
            "event": event,
            "pid": record.process,
        }
        if record.exc_info and (error := record.exc_info[1]):
            frames = extract_tb(error.__traceback__)[-3:]
            line |= {"error": type(error).__name__, "at": [f"{Path(f.filename).name}:{f.lineno}" for f in frames]}
        return msgspec.json.encode(line | getattr(record, "fields", {})).decode()


def listen(host: str, port: int, option: str = "--port") -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host} port {port} ({error}); choose another with {option}") from None


def tls_options(certificate: str | None, key: str | None, client_ca: str | None) -> dict[str, Any]:
    if not certificate:
        if key or client_ca:
            raise InputError("--tls-key and --tls-client-ca need --tls-cert")
        return {}
    trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        trial.load_cert_chain(certificate, key, password="")
        if client_ca:
            trial.load_verify_locations(client_ca)
    except OSError as error:
        files = ", ".join(filter(None, (certificate, key, client_ca)))
        raise InputError(f"cannot use {files} for TLS ({error}); give PEM files, the key unencrypted") from None
    mutual = {"ssl_ca_certs": client_ca, "ssl_cert_reqs": ssl.CERT_REQUIRED} if client_ca else {}
    return {"ssl_certfile": certificate, "ssl_keyfile": key, **mutual}


def configured(build: Callable[[], ASGIApp], log_level: str = "INFO", **options: Any) -> uvicorn.Config:
    """With several workers each calls `build`, which must then be fit to pickle."""
    return uvicorn.Config(
        build,
        factory=True,
        log_config={
            "version": 1,
            "disable_existing_loggers": False,
            "formatters": {"json": {"()": JsonLines}},
            "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
            "root": {"handlers": ["stderr"], "level": "WARNING"},
            "loggers": {"heartcard": {"level": log_level}},
        },
        # An access log would hold whatever a client puts in a URL.
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        loop="asyncio" if sys.platform == "win32" else "heartcard.server.accepting:Loop",
        # Longer than a proxy keeps its side open, or a call now and then meets a closing connection.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        **options,
    )


def run(config: uvicorn.Config, listener: socket.socket) -> None:
    if config.workers == 1:
        # Once it has shut down, uvicorn raises the signal again, which would make a clean stop look like a crash.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        uvicorn.Server(config).run([listener])
        return
    with TemporaryDirectory(prefix="heartcard-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        Multiprocess(config, [listener]).run()
