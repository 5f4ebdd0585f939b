import os
import signal
from pathlib import Path

import pytest
from distributed import LocalCluster

from agents import chain, say
from mirroring import OPTIONS
from osyra_langgraph.backfill import bundling
from osyra_langgraph.backfill.bundling import Spool, draft_thread
from osyra_langgraph.backfill.executors import Job
from osyra_langgraph.backfill.migration import Destination, Migration
from osyra_langgraph.backfill.source import Source
from osyra_langgraph.ome.settings import Identity


@pytest.fixture
def job(sqlite_saver, tmp_path):
    for number in range(20):
        say(chain(sqlite_saver), "a", "b", thread_id=str(number))
    return Job(Source.parse(str(tmp_path / "store.sqlite")), OPTIONS, batch_size=3)


def run(job, folder, ome, midway=lambda: None, **how):
    destination = Destination(folder, Identity.resolve(env=ome.env("migration")), None)
    with job.open_store() as store:
        migration = Migration(job, store, store.thread_ids(), pytest.fail, **how)
        for number, _ in enumerate(migration.run(destination)):
            if number == 2:
                midway()
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_cluster_that_loses_a_worker_gives_the_same_bytes(job, ome, tmp_path):
    alone = run(job, tmp_path / "alone", ome, workers=1)
    assert len(alone) == 42
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        cluster.get_client() as dask,
    ):
        victim = min(dask.run(os.getpid).values())
        on_cluster = run(
            job,
            tmp_path / "cluster",
            ome,
            lambda: os.kill(victim, signal.SIGKILL),
            scheduler=cluster.scheduler_address,
        )
    assert on_cluster == alone


def test_drafts_past_the_memory_limit_wait_on_disk(job, tmp_path, monkeypatch):
    monkeypatch.setattr(bundling, "_MAX_UNSPOOLED_BYTES", 1)
    (folder := tmp_path / "spool").mkdir()
    with job.open_store() as store:
        spooled = draft_thread(store, "0", OPTIONS, 3, Spool(folder))
        assert all(isinstance(kept, Path) for kept in spooled.kept)
        assert list(spooled.drafts) == list(draft_thread(store, "0", OPTIONS, 3).drafts)
    assert not list(folder.iterdir())
