"""A graph runs on while its saver works, so a node can edit what is being stored."""

import asyncio
from unittest.mock import Mock

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import MemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from typing_extensions import TypedDict

import agents
from agents import chain, say, thread
from mirroring import assert_mirrored, bodies
from osyra_langgraph.compat import Feature


def put(saver, parent, messages, version, is_new=True):
    checkpoint = empty_checkpoint()
    versions = {"messages": version}
    checkpoint.update(channel_values={"messages": messages}, channel_versions=versions)
    config = parent or {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
    return saver.put(config, checkpoint, {"source": "loop"}, versions if is_new else {})


def redact(messages):
    messages[-1].content = "card ****"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (redact, ["card ****"]),
        (lambda messages: messages.append(("ai", "noted")), ["card 4111", "noted"]),
    ],
)
def test_an_edit_before_the_saver_reads_is_mirrored_as_stored(wrap, client, change, expected):
    changes = [change]

    class Late(MemorySaver):
        def put(self, config, checkpoint, *rest):
            if changes:
                changes.pop()(checkpoint["channel_values"]["messages"])
            return super().put(config, checkpoint, *rest)

    saver, messages = wrap(inner := Late()), [HumanMessage("card 4111")]
    written_back = put(saver, put(saver, None, messages, 1), messages, 2)
    put(saver, written_back, [*messages, ("ai", "bye")], 3)
    assert saver.flush(30)
    assert bodies(client) == [*expected, "bye"]
    assert_mirrored(client, inner)


def test_an_async_graph_that_appends_in_place_is_mirrored_as_stored(wrap, client, tmp_path):
    class Plain(TypedDict):
        messages: list

    async def append(state):
        state["messages"].append({"role": "ai", "content": "yes"})
        return state

    async def wait_and_append(state):
        await asyncio.sleep(0.02)
        return await append(state)

    async def run():
        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "async.sqlite")) as inner:
            graph = chain(saver := wrap(inner), Plain, first=wait_and_append, second=append)
            await graph.ainvoke({"messages": [("human", "go")]}, thread())
            assert await saver.aflush(30)

    asyncio.run(run())
    assert bodies(client) == ["go", "yes", "yes"]
    with SqliteSaver.from_conn_string(str(tmp_path / "async.sqlite")) as stored:
        assert_mirrored(client, stored)


def test_an_edit_under_an_old_version_is_mirrored_as_the_saver_keeps_it(wrap, client):
    saver, messages = wrap(inner := MemorySaver()), [HumanMessage("card 4111")]
    head = put(saver, None, messages, 1)
    assert saver.flush(30)
    redact(messages)
    for _ in range(3):
        head = put(saver, head, messages, 1, is_new=False)
        assert saver.flush(30)
    put(saver, put(saver, head, messages, 2), messages, 2, is_new=False)
    assert saver.flush(30)
    assert bodies(client) == ["card 4111", "card ****"]
    assert_mirrored(client, inner)


@pytest.mark.skipif(not Feature.DELTA_CHANNEL.available, reason="needs delta channels")
@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("secret", ["question", "re: question"])
def test_an_edit_to_a_delta_write_is_mirrored_as_stored(wrap, client, moment, secret):
    def edit(writes):
        for channel, value in writes:
            if channel == "messages" and value[0].content == secret:
                redact(value)

    class Late(MemorySaver):
        def put_writes(self, config, writes, *rest, **named):
            edit(writes if moment == "before" else ())
            super().put_writes(config, writes, *rest, **named)
            edit(writes if moment == "after" else ())

    saver = wrap(inner := Late())
    say(chain(saver, agents.delta_state()), "question", "again")
    assert saver.flush(30)
    assert_mirrored(client, inner)


def test_a_message_appended_after_its_put_costs_no_read(wrap, client):
    saver, messages, head = wrap(inner := MemorySaver()), [], None
    inner.list = Mock(wraps=inner.list)
    for version, text in enumerate("abc"):
        messages.append({"role": "user", "content": text, "additional_kwargs": {"at": {version}}})
        head = put(saver, head, messages, version)
    assert saver.flush(30)
    assert (bodies(client), inner.list.call_count) == (["a", "b", "c"], 0)
