"""Opening the database, and bringing its tables up to date."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from platformdirs import user_data_path
from sqlalchemy import URL, Connection, Engine, StaticPool, Table, create_engine, event, inspect, make_url, select
from sqlalchemy.exc import ArgumentError, DBAPIError

from heartcard.record.schema import REVISION, signing_keys
from heartcard_support.errors import InputError

VARIABLE = "HEARTCARD_DATABASE_URL"
IN_MEMORY = URL.create("sqlite")

# FULL: a commit outlives a power cut, not only the process. secure_delete: what is erased is overwritten.
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")
# Without these, libpq waits a quarter of an hour for a host that has gone.
_LIBPQ = {"connect_timeout": "3", "tcp_user_timeout": "5000", "keepalives_idle": "5", "keepalives_interval": "2"}
_MIGRATION_LOCK = 0x48435244


def configured_url() -> URL:
    if not (text := os.environ.get(VARIABLE, "").strip()):
        return URL.create("sqlite", database=str(user_data_path("heartcard") / "record.db"))
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        url = IN_MEMORY
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg", query=_LIBPQ | dict(url.query))
    if url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:" and not url.query:
        return URL.create("sqlite", database=str(Path(url.database).expanduser()))
    raise InputError(f"{VARIABLE} must look like sqlite:////var/lib/heartcard/record.db or postgresql://user@host/name")


def open_database(url: URL, create: bool = True) -> Engine:
    """Raises InputError. `create` is for the server: to other commands, a record that is not there is a mistake."""
    engine = _sqlite(url, create) if url.get_backend_name() == "sqlite" else _postgresql(url)
    with explained(engine), engine.begin() as connection:
        known = inspect(connection).has_table("alembic_version")
        if not (known or create):
            raise InputError(f"{place_of(url)} holds no record; set {VARIABLE} as it is set for the server")
        if not known or connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() != REVISION:
            migrate(connection)
    return engine


def review_key(engine: Engine) -> bytes:
    with explained(engine), engine.connect() as connection:
        secret = select(signing_keys.c.secret).where(signing_keys.c.purpose == "review")
        return str(connection.execute(secret).scalar_one()).encode()


def insert_if_new(engine: Engine, table: Table) -> Any:
    return import_module(f"sqlalchemy.dialects.{engine.dialect.name}").insert(table).on_conflict_do_nothing()


def place_of(url: URL) -> str:
    """With no password, which may also be in the query."""
    if url.get_backend_name() == "sqlite":
        return url.database or "memory"
    return str(url.set(query={}))


@contextmanager
def explained(engine: Engine) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        raise InputError(f"cannot use the record in {place_of(engine.url)} ({cause}); check {VARIABLE}") from None


def migrate(connection: Connection) -> None:
    from alembic import command, config, util

    # Replicas may start together.
    is_sqlite = connection.dialect.name == "sqlite"
    connection.exec_driver_sql("BEGIN IMMEDIATE" if is_sqlite else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    try:
        command.upgrade(settings, REVISION)
    except util.CommandError:
        place = place_of(connection.engine.url)
        raise InputError(f"{place} was written by a newer Heartcard or by another program; upgrade Heartcard") from None


def _sqlite(url: URL, create: bool) -> Engine:
    if url.database:
        path = Path(url.database)
        if not (create or path.exists()):
            raise InputError(f"there is no record at {path}; set {VARIABLE} as it is set for the server")
        if not path.exists():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.touch(0o600)
        # SQLite gives its side files the same mode.
        if path.is_file() and path.stat().st_mode & 0o077:
            path.chmod(0o600)
    pool = None if url.database else StaticPool
    any_thread = {"check_same_thread": False}
    # Parameters by name, as psycopg takes them.
    engine = create_engine(url, hide_parameters=True, paramstyle="named", poolclass=pool, connect_args=any_thread)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    if url.database:
        opened = path.stat().st_ino

        @event.listens_for(engine, "commit")
        def check_still_there(_: Connection) -> None:
            """SQLite goes on writing to a file that has been deleted or replaced."""
            if path.stat().st_ino != opened:
                raise FileNotFoundError

    return engine


def _postgresql(url: URL) -> Engine:
    try:
        return create_engine(url, hide_parameters=True)
    except ImportError:
        raise InputError("PostgreSQL needs its driver: install Heartcard with the `postgres` extra") from None
