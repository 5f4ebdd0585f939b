"""A whole back-fill: drafts each thread, then signs, writes and imports its bundles."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from osyra_langgraph.backfill.bundling import DraftedThread, Spool
from osyra_langgraph.backfill.executors import Job, cluster_at, in_processes
from osyra_langgraph.backfill.importing import Import, overlapped
from osyra_langgraph.backfill.output import OutputFolder
from osyra_langgraph.backfill.stores.base import Store
from osyra_langgraph.errors import OmeError, RejectedError
from osyra_langgraph.ome import bundle
from osyra_langgraph.ome.settings import Endpoint, Identity

if TYPE_CHECKING:
    from osyra_langgraph.ome.client import OmeClient

WASTEFUL_FIELD_BYTES = 16_000
_MAX_DEFAULT_WORKERS = 8


@dataclass(frozen=True)
class Destination:
    folder: Path
    identity: Identity
    # None leaves the bundles on disk.
    endpoint: Endpoint | None


@dataclass
class Totals:
    # Those of `DraftedThread`, and from OME `created`, `duplicates` and `barred`.
    counts: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    field_sizes: dict[str, int] = field(default_factory=dict)
    fields_with_messages: set[str] = field(default_factory=set)
    message_channels: set[str] = field(default_factory=set)
    failed_threads: int = 0
    # Why importing stopped, after which bundles were only written.
    import_error: str | None = None

    def add(self, thread: DraftedThread) -> None:
        self.counts.update(thread.counts)
        self.skipped.update(item["reason"] for item in thread.skipped)
        for name, size in thread.field_sizes.items():
            self.field_sizes[name] = max(size, self.field_sizes.get(name, 0))
        self.fields_with_messages |= thread.fields_with_messages
        self.message_channels |= thread.message_channels
        self.failed_threads += thread.error is not None


@dataclass
class Migration:
    job: Job
    store: Store
    thread_ids: Sequence[str]
    warn: Callable[[str], None]
    workers: int | None = None
    scheduler: str | None = None
    totals: Totals = field(default_factory=Totals)

    def dry_run(self) -> Iterator[tuple[DraftedThread, list[str]]]:
        with ExitStack() as stack:
            for thread in self._drafted(Spool(discard=True), stack):
                self.totals.add(thread)
                yield thread, []

    def run(self, destination: Destination) -> Iterator[tuple[DraftedThread, list[str]]]:
        """Gives each thread, with the CIDs of its bundles, once it is done."""
        with ExitStack() as stack:
            folder = stack.enter_context(OutputFolder(destination.folder, self.thread_ids))
            client = None
            if destination.endpoint:
                from osyra_langgraph.ome.client import OmeClient

                client = stack.enter_context(OmeClient(destination.endpoint, destination.identity))
            drafted = self._drafted(Spool(folder.spool.absolute()), stack)
            published = (self._publish(t, folder, destination.identity, client) for t in drafted)
            for (thread, cids), last_import in overlapped(published):
                self._finish(thread, last_import)
                folder.note_skipped(thread.skipped)
                if thread.error:
                    folder.note_skipped([{"thread_id": thread.thread_id, "reason": thread.error}])
                self.totals.add(thread)
                yield thread, cids

    def _drafted(self, spool: Spool, stack: ExitStack) -> Iterator[DraftedThread]:
        job = replace(self.job, spool=spool)
        if self.scheduler:
            cluster = stack.enter_context(cluster_at(self.scheduler))
            if cluster.can_read(job.source):
                return cluster.run(job, self.thread_ids)
            self.warn("The cluster's workers cannot see the SQLite file, so it is read here.")
        # A custom saver may not bear being opened twice, so it gets workers only on request.
        usual = 1 if job.source.kind == "custom" else min(os.cpu_count() or 1, _MAX_DEFAULT_WORKERS)
        workers = min(self.workers or usual, len(self.thread_ids))
        if workers <= 1:
            return job.here(self.store, self.thread_ids)
        return stack.enter_context(closing(in_processes(job, self.thread_ids, workers)))

    def _publish(
        self,
        thread: DraftedThread,
        folder: OutputFolder,
        identity: Identity,
        client: "OmeClient | None",
    ) -> tuple[tuple[DraftedThread, list[str]], Import | None]:
        """The import of the thread's last bundle is left under way."""
        tag = self.job.options.tag(thread.thread_id)
        cids, under_way = [], None
        for part, draft in enumerate(thread.drafts, 1):
            cid, data = bundle.seal(draft, identity)
            folder.write_bundle(thread.thread_id, tag, part, cid, data)
            cids.append(cid)
            self._finish(thread, under_way)
            under_way = Import(client, data) if client and not self.totals.import_error else None
        if cids:
            folder.remove_parts_from(thread.thread_id, tag, len(cids) + 1)
        return (thread, cids), under_way

    def _finish(self, thread: DraftedThread, under_way: Import | None) -> None:
        if under_way is None or self.totals.import_error:
            return
        try:
            thread.counts.update(under_way.finish())
        except RejectedError as error:
            thread.error = str(error)
        except OmeError as error:
            self.totals.import_error = str(error)
            self.warn(f"Importing stopped; bundles are still being written. {error}")
