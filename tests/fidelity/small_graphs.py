"""Real graphs and savers for the tests of audit and trace."""

import sqlite3
from contextlib import closing, contextmanager
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages

THREAD = {"configurable": {"thread_id": "t"}}


class Chat(TypedDict, total=False):
    messages: Annotated[list, add_messages]
    topic: str | None
    job: dict
    notes: list


@contextmanager
def sqlite_saver(path, kind=SqliteSaver):
    with closing(sqlite3.connect(path, check_same_thread=False, isolation_level=None)) as db:
        yield kind(db)


def chain(saver, schema=Chat, **nodes):
    builder, last = StateGraph(schema), START
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(last, name)
        last = name
    return builder.compile(checkpointer=saver)


def reply(state):
    return {"messages": [AIMessage("noted")]}


def ask_for_weather(state):
    call = {"name": "weather", "args": {"city": "Oslo"}, "id": "call_1"}
    return {"messages": [AIMessage("", tool_calls=[call])]}


def fail(state):
    raise ValueError("boom at postgres://app:hunter2@db")


def turn(graph, text="hi", config=THREAD, **fields):
    return graph.invoke({"messages": [("user", text)], **fields}, config)


def history(graph):
    """The config of each checkpoint, oldest first."""
    return [state.config for state in graph.get_state_history(THREAD)][::-1]


def checkpoint_ids(graph):
    return [config["configurable"]["checkpoint_id"] for config in history(graph)]
