"""Graphs that keep all of their state in one channel, with the conversation inside it."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import pytest
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langgraph.checkpoint.memory import MemorySaver
from langgraph.graph import START, StateGraph

from agents import thread
from mirroring import assert_as_the_oracle_says, assert_mirrored, bodies
from osyra_langgraph.compat import Feature
from osyra_langgraph.mapping.values import as_stored

SAID = ["a", "re: a", "b", "re: b"]


@dataclass
class Memory:
    messages: list


class Pair(NamedTuple):
    messages: list
    turns: int = 0


class Role(Enum):
    USER = "user"


@dataclass(slots=True)
class Said:
    role: Role
    content: str


class Verdict(BaseMessage):
    type: str = "verdict"


ODD_ITEMS = {
    "call without content": {"role": "assistant", "tool_calls": [{"name": "f", "id": "1"}]},
    "no message": {"type": "function_call_output", "output": "x"},
    "own role": {"role": "critic", "content": "x"},
    "own type": Verdict("x"),
    "own class": Said(Role.USER, "x"),
}


def turn(text):
    return [HumanMessage(text), AIMessage(f"re: {text}")]


def assert_all_arrived(saver, client):
    assert saver.flush(30)
    assert bodies(client) == SAID
    assert_mirrored(client, saver.inner)
    assert_as_the_oracle_says(client, saver.inner, "t")


def test_a_plain_dict_state(wrap, client, sqlite_saver):
    saver, state = wrap(sqlite_saver), {"messages": []}
    builder = StateGraph(dict)
    builder.add_node("bot", lambda state: {"messages": state["messages"] + turn(state["ask"])})
    builder.add_edge(START, "bot")
    graph = builder.compile(checkpointer=saver)
    for text in "ab":
        state = graph.invoke({**state, "ask": text}, thread())
    assert_all_arrived(saver, client)


@pytest.mark.skipif(not Feature.FUNCTIONAL_API.available, reason="No functional API")
@pytest.mark.parametrize(
    "box", [tuple, Memory, Pair, pytest.param(lambda said: {"messages": said}, id="dict")]
)
def test_what_an_entrypoint_saves(wrap, client, sqlite_saver, box):
    from langgraph.func import entrypoint

    if box is Pair and not isinstance(as_stored(Pair([])), dict):
        pytest.skip("This serializer drops a named tuple's names")
    saver, said = wrap(sqlite_saver), []

    @entrypoint(checkpointer=saver)
    def chat(text):
        said.extend(turn(text))
        return box(said.copy())

    for text in "ab":
        chat.invoke(text, thread())
    assert_all_arrived(saver, client)


@pytest.mark.skipif(not Feature.FUNCTIONAL_API.available, reason="No functional API")
@pytest.mark.parametrize("odd", ODD_ITEMS.values(), ids=ODD_ITEMS)
def test_an_odd_item_costs_no_other_message_even_after_a_restart(wrap, client, odd):
    from langgraph.func import entrypoint

    inner, said = MemorySaver(), [odd]

    def chat(text):
        said.extend(turn(text) if text else ())
        return said.copy()

    for text in ("", "a", "b"):
        with wrap(inner) as saver:
            entrypoint(checkpointer=saver)(chat).invoke(text, thread())
            assert saver.flush(30)
    assert bodies(client)[-4:] == SAID
    assert_mirrored(client, inner)
    assert_as_the_oracle_says(client, inner, "t")
