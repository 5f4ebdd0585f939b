"""Runs the drafting of threads here, in local processes or on a Dask cluster."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from osyra_langgraph.backfill.bundling import DraftedThread, Spool, draft_thread
from osyra_langgraph.backfill.source import Source
from osyra_langgraph.backfill.stores.base import Store
from osyra_langgraph.backfill.stores.codec import codec_for
from osyra_langgraph.errors import ConfigurationError, OsyraError, SourceError
from osyra_langgraph.mapping.options import MappingOptions

_MAX_THREADS_PER_TASK = 100
_TASKS_PER_WORKER = 32
_CLUSTER_TIMEOUT = 15


@dataclass(frozen=True)
class Job:
    """All that a worker gets. The signer is not part of it."""

    source: Source
    options: MappingOptions
    batch_size: int
    spool: Spool = field(default_factory=Spool)

    def open_store(self) -> Store:
        return self.source.open(codec_for(self.options))

    def here(self, store: Store, thread_ids: Sequence[str]) -> Iterator[DraftedThread]:
        for thread_id in thread_ids:
            yield draft_thread(store, thread_id, self.options, self.batch_size, replace(self.spool))

    def task(self, thread_ids: Sequence[str]) -> list[DraftedThread]:
        spool = replace(self.spool)
        with self.open_store() as store:
            return [
                draft_thread(store, id, self.options, self.batch_size, spool) for id in thread_ids
            ]


def collect_garbage_rarely() -> None:
    """For a process that only drafts: decoding makes many containers, and hardly any cycles."""
    gc.set_threshold(100_000)


def in_processes(
    job: Job, thread_ids: Sequence[str], workers: int
) -> Generator[DraftedThread, None, None]:
    # A forked child could not use what gRPC, SQLite or libpq had opened before.
    context = multiprocessing.get_context("spawn")
    before = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(workers, context, initializer=_follow_parent)
    try:
        yield from _in_order(pool, job, thread_ids, workers)
    except BrokenExecutor:
        raise OsyraError("A worker process was killed. Run again to finish.") from None
    finally:
        for worker in set(multiprocessing.active_children()) - before:
            worker.terminate()
        pool.shutdown(cancel_futures=True)


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client

    def can_read(self, source: Source) -> bool:
        """A SQLite file is of use only to workers that happen to see that very file."""
        if source.kind != "sqlite":
            return True
        seen = self._client.run(_file_identity, source.address)
        return set(seen.values()) == {_file_identity(source.address)}

    def run(self, job: Job, thread_ids: Sequence[str]) -> Iterator[DraftedThread]:
        from distributed import KilledWorker

        diskless = replace(job, spool=Spool(discard=job.spool.discard))
        slots = max(sum(self._client.nthreads().values()), 1)
        try:
            yield from _in_order(self._client.get_executor(pure=False), diskless, thread_ids, slots)
        except (KilledWorker, CancelledError) as error:
            raise OsyraError(f"The Dask cluster failed: {error!r}. Run again to finish.") from None


@contextmanager
def cluster_at(address: str) -> Iterator[Cluster]:
    try:
        from distributed import Client
    except ImportError:
        raise ConfigurationError("--scheduler needs the `dask` extra of osyra-langgraph.") from None
    try:
        client = cast(Any, Client)(address, timeout=_CLUSTER_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SourceError(f"Cannot reach the Dask scheduler: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_CLUSTER_TIMEOUT)
        except TimeoutError:
            raise SourceError(f"The Dask scheduler at {address} has no workers.") from None
        yield Cluster(client)


def _in_order(
    executor: Executor, job: Job, thread_ids: Sequence[str], workers: int
) -> Iterator[DraftedThread]:
    """Only a few tasks ahead, so that results do not pile up while bundles are imported."""
    size = min(max(len(thread_ids) // (workers * _TASKS_PER_WORKER), 1), _MAX_THREADS_PER_TASK)
    running: deque[Future[list[DraftedThread]]] = deque()
    for start in range(0, len(thread_ids), size):
        running.append(executor.submit(job.task, thread_ids[start : start + size]))
        if len(running) > 2 * workers:
            yield from running.popleft().result()
    while running:
        yield from running.popleft().result()


def _follow_parent() -> None:
    """Ctrl-C is the parent's business, and a worker must not outlive a parent that was killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_garbage_rarely()

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()


def _file_identity(path: str) -> int | None:
    return Path(path).stat().st_ino if Path(path).is_file() else None
