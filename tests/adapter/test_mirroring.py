import asyncio
import threading
from collections import Counter

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import MemorySaver

import agents
from agents import Chat, asay, chain, echo, say, scripted, thread
from mirroring import OPTIONS, assert_mirrored, bodies, in_ome, walked
from osyra_langgraph.backfill.stores.saver import SaverStore
from osyra_langgraph.compat import Feature
from osyra_langgraph.fidelity.reconstruction import RebuiltThread
from osyra_langgraph.mapping import conversation, state
from osyra_langgraph.mapping.messages import Message
from osyra_langgraph.mapping.options import MappingOptions

every_state = pytest.mark.parametrize("schema", agents.states().values(), ids=agents.states())


def needs(feature):
    return pytest.mark.skipif(not feature.available, reason=feature.why_unavailable)


def latest(client):
    *_, head = RebuiltThread.of(client.entries(OPTIONS.tag("t"))).checkpoints()
    return [message["body"] or message["gap"] for message in head.as_json()["messages"]]


class Counting(MemorySaver):
    def __init__(self):
        super().__init__()
        self.reads = Counter()

    def get_tuple(self, config):
        self.reads["get_tuple"] += 1
        return super().get_tuple(config)

    def list(self, config, **query):
        self.reads["list"] += 1
        return super().list(config, **query)


@every_state
def test_turns_are_mirrored_without_a_read_of_our_own(wrap, client, schema, capfd):
    bare, inner = Counting(), Counting()
    say(chain(bare, schema), *"abcdef")
    for texts in ("abc", "def"):
        with wrap(inner) as saver:
            say(chain(saver, schema), *texts)
            assert saver.flush(30)
    assert inner.reads == bare.reads
    assert bodies(client) == [body for text in "abcdef" for body in (text, f"re: {text}")]
    assert_mirrored(client, inner)
    assert capfd.readouterr().out == ""


@every_state
def test_async_graphs_are_mirrored(wrap, client, schema):
    async def run():
        async with wrap(inner) as saver:
            await asay(chain(saver, schema), *"abcd")
            assert await saver.aflush(30)

    inner = MemorySaver()
    asyncio.run(run())
    assert_mirrored(client, inner)


@every_state
def test_older_messages_are_left_to_back_fill(wrap, client, schema):
    inner = MemorySaver()
    say(chain(inner, schema), "old")
    saver = wrap(inner)
    say(chain(saver, schema), "new")
    assert saver.flush(30)
    assert bodies(client) == ["new", "re: new"]
    assert latest(client) == ["not back-filled"] * 2 + ["new", "re: new"]


@needs(Feature.TRANSCRIPT_CHANNEL)
def test_transcripts_are_mirrored_across_a_restart_and_an_edit(wrap, client):
    inner = Counting()
    for text in "ab":
        with wrap(inner) as saver:
            graph = chain(saver, agents.transcript_state())
            say(graph, text)
            first = graph.get_state(thread()).values["messages"][0]
            graph.update_state(thread(), {"messages": [HumanMessage(f"edit {text}", id=first.id)]})
            assert saver.flush(30)
    assert inner.reads["list"] == 0
    assert latest(client) == ["edit b", "re: a", "b", "re: b"]
    assert_mirrored(client, inner)


@needs(Feature.DELTA_CHANNEL)
def test_a_deep_agent_is_mirrored_with_its_files(wrap, client):
    deepagents = pytest.importorskip("deepagents")
    call = {"name": "write_file", "args": {"file_path": "/a.txt", "content": "hi"}, "id": "c"}
    model = scripted(AIMessage("", tool_calls=[call]), "saved", "welcome")
    saver = wrap(inner := MemorySaver())
    say(deepagents.create_deep_agent(model=model, checkpointer=saver), "save it", "thanks")
    assert saver.flush(30)
    claims = list(client.claims(OPTIONS.tag("t")))
    roles = ["human", "ai", "tool:write_file", "tool:write_file", "ai", "human", "ai"]
    assert [claim["metadata"]["role"] for claim in claims] == roles
    assert "/a.txt" in claims[-1]["metadata"]["source_state"]["files"]
    assert_mirrored(client, inner)


@needs(Feature.DELTA_CHANNEL)
def test_a_reducer_can_be_passed_in(wrap, client):
    def last_three(messages, writes):
        return [*messages, *(message for write in writes for message in write)][-3:]

    reducers = {"messages": last_three}
    saver = wrap(inner := MemorySaver(), reducers=reducers)
    say(chain(saver, agents.delta_state(last_three)), *"abcd")
    assert saver.flush(30)
    assert latest(client) == ["re: c", "d", "re: d"]
    assert_mirrored(client, inner, options=MappingOptions("test", reducers=reducers))


@needs(Feature.DELTA_CHANNEL)
def test_delta_writes_made_before_a_restart_are_read_from_the_store(wrap, client):
    from langgraph.graph import START, StateGraph
    from langgraph.types import Command, interrupt

    builder = StateGraph(agents.delta_state(snapshot_frequency=100))
    builder.add_node("ask", lambda _: {"messages": [HumanMessage(interrupt("ok?"))]})
    builder.add_node("note", lambda _: {"messages": [AIMessage("finished first")]})
    builder.add_edge(START, "ask").add_edge(START, "note")
    inner = MemorySaver()
    for given in ({"messages": [HumanMessage("go")]}, Command(resume="yes")):
        with wrap(inner) as saver:
            builder.compile(checkpointer=saver).invoke(given, thread())
            assert saver.flush(30)
    assert latest(client) == ["go", "yes", "finished first"]
    assert_mirrored(client, inner)


@needs(Feature.DURABILITY)
@pytest.mark.parametrize(
    ("change", "bodies_added"),
    [
        (lambda message: setattr(message, "content", "changed"), ["changed"]),
        (lambda message: message.tool_calls[0]["args"].update(n=2), ['{"n": 2}']),
        (lambda message: message.tool_calls[0]["args"].update(n=True), ['{"n": true}']),
    ],
)
def test_a_message_changed_in_place_and_written_back_is_an_edit(wrap, client, change, bodies_added):
    def edit(values):
        change(values["messages"][-1])
        return {"messages": values["messages"][-1:]}

    draft = AIMessage("draft", tool_calls=[{"name": "f", "args": {"n": 1}, "id": "c"}])
    saver = wrap(inner := MemorySaver())
    say(chain(saver, draft=lambda _: {"messages": [draft]}, edit=edit), "go", durability="sync")
    assert saver.flush(30)
    assert bodies(client) == ["go", "draft", '{"n": 1}', *bodies_added]
    assert_mirrored(client, inner)


def test_a_subgraph_that_overtakes_its_parent_gives_what_back_fill_gives(wrap, client):
    subgraph_has_put = threading.Event()

    class SlowRoot(MemorySaver):
        def put(self, config, checkpoint, metadata, new_versions):
            if config["configurable"]["checkpoint_ns"] and metadata["step"] == 1:
                subgraph_has_put.set()
            elif not config["configurable"]["checkpoint_ns"]:
                assert subgraph_has_put.wait(30)
            return super().put(config, checkpoint, metadata, new_versions)

    saver = wrap(inner := SlowRoot())
    say(chain(saver, sub=chain(None)), "hi")
    assert saver.flush(30)
    assert_mirrored(client, inner)


@every_state
def test_a_step_reads_only_what_changed(wrap, monkeypatch, schema):
    saver = wrap(MemorySaver())
    graph = chain(saver, schema)
    history = [HumanMessage(str(n), id=str(n)) for n in range(200)]
    graph.invoke({"messages": history, "notes": {"big": "x" * 100_000}}, thread())
    work = []
    for module, name in ((conversation, "read_live"), (state, "to_json")):
        original = getattr(module, name)
        monkeypatch.setattr(module, name, lambda item, f=original: work.append(item) or f(item))
    say(graph, "one more")
    assert 2 <= sum(type(item) is not Message for item in work) <= 4


def test_a_subgraph_does_not_send_the_shared_history_again(wrap, client):
    saver = wrap(inner := MemorySaver())
    graph = chain(saver, sub=chain(None, Chat, inner_bot=echo))
    history = [HumanMessage(str(n), id=str(n)) for n in range(200)]
    graph.invoke({"messages": history, "notes": "x" * 100_000}, thread())
    assert saver.flush(30)
    assert saver.status().delivered <= 202
    records = [entry for entry in in_ome(client).values() if "state" in entry]
    assert sum(len(record["state"].get("notes", "")) for record in records) == 100_002
    assert_mirrored(client, inner)


def test_a_checkpoint_put_again_replaces_its_record_and_its_childs(wrap, client, sqlite_saver):
    def put(checkpoint, parent, *texts):
        checkpoint["channel_values"] = {"messages": [HumanMessage(t, id=t) for t in texts]}
        config = {"thread_id": "t", "checkpoint_ns": "", "checkpoint_id": parent}
        saver.put({"configurable": config}, checkpoint, {}, {})

    saver = wrap(sqlite_saver)
    first, second = empty_checkpoint(), empty_checkpoint()
    put(first, None, "a")
    put(second, first["id"], "a", "b")
    put(first, None, "z")
    assert saver.flush(30)
    assert latest(client) == ["a", "b"]
    assert in_ome(client).keys() == walked(SaverStore(sqlite_saver)).keys()


def test_a_channel_that_cannot_be_read_is_an_error_and_the_graph_runs_on(wrap, caplog):
    from typing_extensions import TypedDict

    saver = wrap(MemorySaver())
    graph = chain(saver, TypedDict("Odd", {"messages": str}), bot=lambda _: {"messages": "b"})
    assert graph.invoke({"messages": "a"}, thread()) == {"messages": "b"}
    assert not saver.flush(30)
    assert saver.status().lost >= 2
    assert "holds a str, not a list of messages" in caplog.text


def test_config_values_do_not_reach_ome(wrap, client):
    saver = wrap(MemorySaver())
    config = {"configurable": {"thread_id": 7, "api_key": "sk-secret"}}
    chain(saver).invoke({"messages": [HumanMessage("hi")]}, config)
    assert saver.flush(30)
    assert bodies(client, "7") == ["hi", "re: hi"]
    assert "sk-secret" not in repr(in_ome(client, "7"))


def test_a_line_ending_in_the_deployment_id_is_dropped(wrap, client):
    saver = wrap(MemorySaver(), deployment_id="test\r\n")
    say(chain(saver), "a")
    assert saver.flush(30)
    assert_mirrored(client, saver.inner)
