"""Graphs that keep all of their state in one channel, with the conversation inside it."""

from dataclasses import dataclass
from typing import NamedTuple

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, StateGraph

from agents import thread
from mirroring import assert_as_the_oracle_says, assert_mirrored, bodies
from osyra_langgraph.compat import Feature

SAID = ["a", "re: a", "b", "re: b"]


@dataclass
class Memory:
    messages: list


class Pair(NamedTuple):
    messages: list
    turns: int = 0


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

    saver, said = wrap(sqlite_saver), []

    @entrypoint(checkpointer=saver)
    def chat(text):
        said.extend(turn(text))
        return box(said.copy())

    for text in "ab":
        chat.invoke(text, thread())
    assert_all_arrived(saver, client)
