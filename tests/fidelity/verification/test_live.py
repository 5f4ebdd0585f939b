"""Deployments that the adapter fills, and that go on changing."""

import threading
import time

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import MemorySaver
from langgraph.checkpoint.postgres import PostgresSaver

from osyra_conformance import graphs
from osyra_langgraph import OsyraCheckpointSaver
from osyra_langgraph.backfill.stores.saver import SaverStore
from osyra_langgraph.fidelity.verification import history
from osyra_langgraph.fidelity.verification.comparison import Rules, compare_thread
from osyra_langgraph.fidelity.verification.results import Apart


def wrapped(inner, ome, tmp_path):
    env = ome.env("runtime")
    return OsyraCheckpointSaver(inner, deployment_id="prod", buffer_dir=tmp_path, env=env)


def talk(saver, channel=graphs.MESSAGES):
    graph = graphs.tool_agent(channel).compile(saver)
    graph.invoke({"messages": [HumanMessage("hi")]}, {"configurable": {"thread_id": "t"}})


@pytest.fixture
def saver(deployment, postgres_url, ome, tmp_path):
    deployment.address = postgres_url
    with PostgresSaver.from_conn_string(postgres_url) as inner:
        inner.setup()
        with wrapped(inner, ome, tmp_path) as wrapper:
            yield wrapper


def test_a_thread_that_grows_during_the_run_passes(deployment, saver, monkeypatch):
    monkeypatch.setattr(history, "LIMIT_SECONDS", 5)
    talk(saver.inner)
    talk(saver)
    deployment.backfill()
    started = time.time()
    agent = threading.Thread(target=lambda: [talk(saver) for _ in range(8)])
    agent.start()
    runs = [deployment.verify(started=started) for _ in range(4)]
    agent.join()
    runs.append(deployment.verify(started=started))
    assert [(run.passed, run.failing_threads, run.checkpoints) for run in runs] == [
        (True, 0, 10)
    ] * 5
    assert runs[-1].apart == {Apart.LATE: 40}


@pytest.mark.parametrize("channel", [graphs.MESSAGES, graphs.delta_channel(snapshot_frequency=5)])
def test_a_thread_that_langgraph_pruned_passes(deployment, saver, channel):
    for _ in range(3):
        talk(saver, channel)
    saver.prune(["t"])
    talk(saver, channel)
    assert saver.flush(30)
    totals = deployment.verify()
    assert (totals.passed, totals.failing_threads) == (True, 0)
    assert totals.checkpoints + totals.apart[Apart.PRUNED] == 20 > totals.checkpoints


def test_a_transcript_is_read_through_its_saver(deployment, ome, tmp_path):
    with wrapped(inner := MemorySaver(), ome, tmp_path) as saver:
        talk(saver, graphs.transcript_channel())
        assert saver.flush(30)
    result = compare_thread(SaverStore(inner), deployment.client, "t", Rules(deployment.options))
    assert (result.mismatches, result.claims) == ([], 5)
