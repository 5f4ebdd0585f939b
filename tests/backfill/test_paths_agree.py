"""The SQL readers, the public-API walker and the live adapter give the same claims and records."""

import datetime
import uuid

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.postgres import PostgresSaver

import agents
from agents import chain, thread
from mirroring import in_ome, walked
from osyra_langgraph.backfill.source import Source
from osyra_langgraph.backfill.stores.saver import SaverStore

texts = st.sampled_from(["yes", "", "cafe\u0301", "messages", "😀" * 20_000])
notes = st.sampled_from([None, 1, True, {"a": {1, 2}}, datetime.date(2024, 1, 2), "x" * 70_000])
steps = st.lists(
    st.tuples(st.sampled_from(["say", "say", "edit", "trim", "fork", "exit"]), texts, notes),
    min_size=1,
    max_size=6,
)


def answer(state):
    call = {"name": "f", "args": {"n": len(state["messages"])}, "id": "c"}
    content = [{"type": "text", "text": "looking"}, {"type": "thinking", "thinking": "hm"}]
    return {
        "messages": [AIMessage(content, tool_calls=[call]), ToolMessage("ok", tool_call_id="c")]
    }


def play(graph, config, script, has_ids):
    graph.invoke({"messages": [HumanMessage("first")]}, config)
    for action, text, note in script:
        oldest = graph.get_state(config).values["messages"][0]
        turn = {"messages": [HumanMessage(text, **{} if has_ids else {"id": None})], "notes": note}
        if action == "edit" and has_ids:
            graph.update_state(config, {"messages": [HumanMessage(text, id=oldest.id)]}, "tools")
        elif action == "trim" and has_ids:
            removal = {"messages": [RemoveMessage(id=oldest.id), HumanMessage(text)]}
            graph.update_state(config, removal, "tools")
        elif action == "fork":
            graph.invoke(turn, list(graph.get_state_history(config))[-2].config)
        else:
            graph.invoke(turn, config, durability="exit" if action == "exit" else "async")


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, sqlite_saver, tmp_path):
    if request.param == "sqlite":
        yield sqlite_saver, str(tmp_path / "store.sqlite")
        return
    url = request.getfixturevalue("postgres_url")
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
        yield saver, url


@settings(
    derandomize=True,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(script=steps, kind=st.sampled_from(sorted(agents.states())), nested=st.booleans())
def test_all_three_paths_agree(store, wrap, client, script, kind, nested):
    (inner, url), thread_id, state = store, str(uuid.uuid4()), agents.states()[kind]
    with wrap(inner) as saver:
        nodes = {"sub": chain(None, state, note=lambda _: {"notes": "sub"})} if nested else {}
        graph = chain(saver, state, **nodes, tools=answer)
        play(graph, thread(thread_id), script, has_ids=kind != "operator.add")
        assert saver.flush(30)
    through_api = walked(SaverStore(inner), thread_id)
    with Source.parse(url).open() as through_sql:
        assert walked(through_sql, thread_id) == through_api
    assert in_ome(client, thread_id) == through_api
