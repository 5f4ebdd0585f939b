"""A migration from top to bottom, on PostgreSQL, with the installed commands."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.postgres import PostgresSaver

from agents import chain, say, scripted
from osyra_fake_ome.server import DEFAULT_WORKSPACE
from osyra_langgraph import OsyraCheckpointSaver
from osyra_langgraph.fidelity.verification.canary import canary_environment

TAGS = "langgraph:prod-deployment-1:thread:"


@pytest.fixture
def served(tmp_path):
    """The variables of each signer of a fake OME in its own process."""
    command = [Path(sys.executable).with_name("osyra-fake-ome"), "--data", "ome", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        yield {
            role: canary_environment(tmp_path / f"ome/{role}.env", DEFAULT_WORKSPACE)
            for role in ("runtime", "migration")
        }
        server.terminate()


@pytest.fixture
def inner(postgres_url):
    with PostgresSaver.from_conn_string(postgres_url) as saver:
        saver.setup()
        yield saver


@pytest.fixture
def wrapped(inner, served, monkeypatch):
    for name, value in served["runtime"].items():
        monkeypatch.setenv(name, value)
    with OsyraCheckpointSaver(
        inner=inner,
        workspace_id="ws_abc123",
        signer_did="did:osyra:ws:abc123:signer:agent-langgraph-prod",
        deployment_id="prod-deployment-1",
        tag_format="langgraph:{deployment_id}:thread:{thread_id}",
    ) as saver:
        yield saver


@pytest.fixture
def run(osyra, served, postgres_url):
    def run(line, status=0):
        done = osyra(*line.split(), env=served["migration"] | {"LANGGRAPH_PG_URL": postgres_url})
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


@contextmanager
def talking(*instances):
    """A load balancer: each turn of a thread goes to the next instance."""
    done = threading.Event()

    def talk():
        for turn in range(60):
            say(instances[turn % len(instances)], f"turn {turn}", thread_id=f"live{turn % 3}")
            if done.wait(0.05):
                break

    with ThreadPoolExecutor(1) as pool:
        conversation = pool.submit(talk)
        yield
        done.set()
        conversation.result()


def test_from_canary_to_rollback(inner, wrapped, run, tmp_path):
    def claims():
        listed = run(f"ome list-by-tag --workspace ws_abc123 --tag {TAGS}* --json")
        return {(claim["tag"], claim["body"]) for claim in map(json.loads, listed.splitlines())}

    source = "langgraph --source-saver-type postgres --deployment-id prod-deployment-1"
    say(chain(inner), "old", "older", thread_id="thread_xyz")
    say(chain(wrapped), "canary", thread_id="thread_xyz")
    assert wrapped.flush(30)
    assert {body for _, body in claims()} == {"canary", "re: canary"}
    assert "agent-langgraph-prod" in run("workspace metrics ws_abc123 --since 1h")

    with talking(chain(wrapped), chain(inner)):
        assert "Total claims" in run(f"migrate {source} --dry-run")
        run(f"migrate {source} --threads thread_xyz --output-dir stage1")
        run(f"migrate {source} --batch-size 1000 --output-dir full")
    say(chain(inner), "on the last unwrapped instance", thread_id="thread_xyz")
    say(chain(wrapped), "all wrapped now", thread_id="thread_xyz")
    assert wrapped.flush(30)
    run(f"verify {source} --all-threads", status=1)

    with talking(chain(wrapped)):
        run(f"migrate {source} --output-dir full")
        run(f"verify {source} --canary 3 --canary-env ome/runtime.env --report report")
    assert "PASS" in (tmp_path / "report/report.md").read_text()
    assert wrapped.flush(30)
    wrapped.close()

    stored = len(list(inner.list(None)))
    for folder in ("stage1", "full"):
        for cid in (tmp_path / folder / ".cids.txt").read_text().split():
            run(f"ome tombstone-bundle --bundle-cid {cid} --reason backfill_rollback")
    left = {body for tag, body in claims() if tag.endswith("thread_xyz")}
    assert left == {"canary", "re: canary", "all wrapped now", "re: all wrapped now"}
    run(f"ome tombstone-by-query --tag {TAGS}* --reason adapter_rollback")
    assert claims() == set()
    assert len(list(inner.list(None))) == stored


def test_a_tool_calling_agent_and_a_deep_agent_are_printed_back(wrapped, run):
    from deepagents import create_deep_agent
    from langchain.agents import create_agent

    @tool
    def weather(city: str) -> str:
        """Look up the weather."""
        return f"sunny in {city}"

    for name, create in {"plain": create_agent, "deep": create_deep_agent}.items():
        asking = AIMessage(
            "", tool_calls=[{"name": "weather", "args": {"city": "Oslo"}, "id": "c"}]
        )
        agent = create(scripted(asking, "Take sunglasses."), [weather], checkpointer=wrapped)
        say(agent, "How is Oslo?", thread_id=name)
        assert wrapped.flush(30)
        printed = run(f"ome reconstruct-thread --tag {TAGS}{name}")
        said = ["How is Oslo?", '{"city": "Oslo"}', "sunny in Oslo", "Take sunglasses."]
        assert sorted(said, key=printed.index) == said
