"""Running a function on every chart of an export: on this machine's cores, or on a Dask cluster."""

import multiprocessing
import os
import shutil
import signal
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from tqdm import tqdm

from clinical_questions.assessor import Assessor
from fhir_mapping.chart.chart import Chart
from heartcard.bulk.charts import Lists, chart_of
from heartcard.bulk.pieces import Piece
from heartcard.bulk.shards import Medications, gather_medications, plan_shards, read_shard
from heartcard.bulk.sorting import Sorted, sort_piece
from heartcard.bulk.tables import Columns, Row
from heartcard.settings import load_setup
from heartcard_support.errors import InputError

# Below this, starting processes costs more than it saves.
_WORTH_SHARING = 4 * 2**20
# Where charts are thin, it is their rows that take the memory.
_PATIENTS_PER_SHARD = 1000

Item = TypeVar("Item")
Done = TypeVar("Done")


class _Bar(tqdm):  # type: ignore[misc]
    # Its watching thread would be running when the workers are forked.
    monitor_interval = 0


class Task(Protocol):
    """What to make of each patient. It travels to the workers, so it holds only plain values."""

    def facts_needed(self, assessor: Assessor) -> set[str] | None:
        """None if every Observation matters."""

    def columns(self, assessor: Assessor) -> Columns: ...

    def rows(self, assessor: Assessor, chart: Chart, bad_lines: int, tally: Counter[str]) -> Iterable[Row]: ...


@dataclass(frozen=True)
class Job:
    task: Task
    config: Path | None
    scratch: Path
    """A folder that only this user can read, and that every worker sees."""
    beside: Path
    """Where the table is written until it is whole."""
    versions: tuple[str, ...]


class Workers(NamedTuple):
    executor: Executor
    cores: int

    def map(self, function: Callable[[Item], Done], items: Iterable[Item]) -> Iterator[Done]:
        """In order. Unlike an executor's own, it never runs far ahead of its reader."""
        running: deque[Future[Done]] = deque()
        try:
            for item in items:
                running.append(self.executor.submit(function, item))
                if len(running) > 4 * self.cores:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        except BrokenProcessPool:
            raise InputError("a worker was ended, perhaps for lack of memory; try again with fewer --jobs") from None


def versions_of(assessor: Assessor) -> tuple[str, ...]:
    graphs = [model.manifest.graph_sha256 for asked in assessor.questions.values() for model in asked.models]
    return (metadata.version("heartcard"), *graphs)


_loaded: dict[Path, Assessor] = {}
"""By the job's scratch folder, and for the latest job only: a cluster's workers outlive a site file."""


def _remember(job: Job, assessor: Assessor) -> Assessor:
    _loaded.clear()
    _loaded[job.scratch] = assessor
    return assessor


def _assessor(job: Job) -> Assessor:
    if not job.scratch.is_dir():
        raise InputError(f"a worker cannot see {job.scratch.parent}; give --scratch a folder that all workers share")
    assessor = _loaded.get(job.scratch) or _remember(job, load_setup(job.config).assessor)
    if versions_of(assessor) != job.versions:
        raise InputError("a worker has other models, or another version of Heartcard; install the same on all")
    return assessor


def _sort(job: Job, numbered: tuple[int, Piece]) -> Sorted:
    assessor = _assessor(job)
    return sort_piece(numbered[1], job.scratch / f"run{numbered[0]}", assessor.catalog, job.task.facts_needed(assessor))


def _rows(job: Job, runs: Sequence[Path], lists: Lists, buckets: range) -> tuple[list[Row], Counter[str]]:
    assessor = _assessor(job)
    rows: list[Row] = []
    tally: Counter[str] = Counter()
    with closing(Medications(job.scratch / "medications")) as medications:
        for patient, parts in read_shard(runs, buckets):
            chart, bad_lines = chart_of(assessor.catalog, patient, parts, lists, tally)
            chart.medications = medications
            rows += job.task.rows(assessor, chart, bad_lines, tally)
    return rows, tally


def sort_export(job: Job, pieces: Sequence[Piece], workers: Workers, progress: bool) -> list[Sorted]:
    found = []
    total = sum(piece.end - piece.start for piece in pieces)
    with _Bar(None, "Reading", total, unit="B", unit_scale=True, disable=not progress) as bar:
        for each in workers.map(partial(_sort, job), enumerate(pieces)):
            found.append(each)
            bar.update(each.piece.end - each.piece.start)
    return found


def rows_of(
    job: Job, found: Sequence[Sorted], lists: Lists, workers: Workers, tally: Counter[str], progress: bool
) -> Iterator[list[Row]]:
    runs = [run for each in found for run in each.runs]
    gather_medications(runs, job.scratch / "medications")
    patients = sum(each.types["Patient"] for each in found)
    shards = plan_shards(runs, at_least=max(4 * workers.cores, patients // _PATIENTS_PER_SHARD))
    done = workers.map(partial(_rows, job, runs, lists), shards)
    for rows, counted in _Bar(done, "Patients", len(shards), unit="part", disable=not progress):
        tally.update(counted)
        yield rows


@contextmanager
def workers_for(
    job: Job, assessor: Assessor, pieces: Sequence[Piece], jobs: int | None, scheduler: str | None
) -> Iterator[Workers]:
    if scheduler:
        with _cluster(scheduler) as client:
            # Fresh keys, so that Dask never takes one run's result for another's.
            yield Workers(client.get_executor(pure=False), max(2, sum(client.nthreads().values())))
        return
    if jobs is None:
        size = sum((piece.end - piece.start) * (10 if piece.gzipped else 1) for piece in pieces)
        jobs = min(os.cpu_count() or 1, 8, 1 + size // _WORTH_SHARING)
    _remember(job, assessor)
    # With only this process, a kill leaves nobody to remove the scratch folder; so even one job has a worker.
    executor = ProcessPoolExecutor(jobs, initializer=_follow, initargs=(job.scratch, job.beside))
    try:
        yield Workers(executor, jobs)
    except BaseException:
        # A piece can take minutes. Its worker stops at its next file, as the folder has gone.
        shutil.rmtree(job.scratch, ignore_errors=True)
        raise
    finally:
        executor.shutdown(cancel_futures=True)


def _follow(*folders: Path) -> None:
    """A worker leaves interrupts to its parent. If that is killed, the worker removes the patients' data, and ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def outlive() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            for folder in folders:
                shutil.rmtree(folder, ignore_errors=True)
            os._exit(1)

    threading.Thread(target=outlive, daemon=True).start()


@contextmanager
def _cluster(address: str) -> Iterator[Any]:
    try:
        from distributed import Client, KilledWorker
    except ModuleNotFoundError:
        raise InputError("--scheduler needs Dask; run `pip install 'heartcard[cluster]'`") from None
    client: Any = Client
    try:
        client = client(address, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(f"no Dask scheduler answers at {address}; give its address as tcp://HOST:PORT") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=60)
        except TimeoutError:
            raise InputError(f"the Dask scheduler at {address} has no workers; start some with `dask worker`") from None
        try:
            yield client
        except (KilledWorker, CancelledError):
            raise InputError(f"the Dask cluster at {address} lost the work; read its log, and run again") from None
