"""Small real graphs. Each builder notes the nodes that run in `ran`, and is compiled by its user.

Imports that old versions of LangGraph lack are made where they are needed.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import END, START, StateGraph, add_messages
from typing_extensions import TypedDict

from osyra_langgraph import compat

Builder = Any  # StateGraph, whose type parameters change from version to version.
Node = Callable[[Any], Any]

APPENDING = Annotated[list, operator.add]
MESSAGES = Annotated[list, add_messages]


def builder(**channels: Any) -> Builder:
    """A graph whose state has these channels, by default one list called `log`."""
    fields = channels or {"log": APPENDING}
    return StateGraph(TypedDict("State", fields, total=False))  # type: ignore[operator]


def delta_channel(snapshot_frequency: int = 1000) -> Any:
    from langgraph.channels.delta import DeltaChannel

    return Annotated[list, DeltaChannel(_extend, snapshot_frequency=snapshot_frequency)]


def transcript_channel() -> Any:
    from langgraph.channels.transcript import TranscriptChannel

    return Annotated[list, TranscriptChannel]


def in_steps(graph: Builder, *steps: dict[str, Any]) -> Builder:
    """Add steps that follow one another. The nodes of one step run in parallel."""
    previous = [START]
    for step in steps:
        for name, node in step.items():
            graph.add_node(name, node)
            # Not one joining edge: LangGraph changes its channel in place while it is being saved.
            for source in previous:
                graph.add_edge(source, name)
        previous = list(step)
    return graph


def logging(ran: list[str], *names: str) -> dict[str, Node]:
    """Nodes that each add their own name to `log`."""

    def node(name: str) -> Node:
        def log(state: Any) -> Any:
            ran.append(name)
            return {"log": [name]}

        return log

    return {name: node(name) for name in names}


def fan_out(ran: list[str], log: Any = APPENDING, **more_channels: Any) -> Builder:
    """One node, then five in parallel, then one."""
    steps = (["open"], ["ant", "bee", "cat", "dog", "eel"], ["close"])
    return in_steps(builder(log=log, **more_channels), *(logging(ran, *names) for names in steps))


def approval(ran: list[str]) -> Builder:
    """One node interrupts twice while its sibling finishes."""
    return in_steps(builder(), {"ask": ask_twice} | logging(ran, "work"), logging(ran, "done"))


def ask_twice(state: Any) -> Any:
    from langgraph.types import interrupt

    return {"log": [f"{interrupt({'question': 'first'})}/{interrupt({'question': 'second'})}"]}


def resume(answer: Any) -> Any:
    from langgraph.types import Command

    return Command(resume=answer)


def map_reduce(ran: list[str], width: int) -> Builder:
    def work(item: Any) -> Any:
        ran.append(f"item {item['number']}")
        return {"log": [item["number"]]}

    graph = in_steps(builder(), logging(ran, "plan"))
    graph.add_node("work", work)
    sends = [compat.send("work", {"number": number}) for number in range(width)]
    graph.add_conditional_edges("plan", lambda state: sends, ["work"])
    graph.add_edge("work", END)
    return graph


def tool_agent(messages: Any = MESSAGES) -> Builder:
    """Each turn calls a tool, gets its result and answers. Message ids are their positions."""

    def call(state: Any) -> Any:
        at = len(state["messages"])
        tool_call = {"name": "search", "args": {"query": at}, "id": f"call-{at}"}
        return {"messages": [AIMessage("", id=str(at), tool_calls=[tool_call])], "turns": 1}

    def tool(state: Any) -> Any:
        at = len(state["messages"])
        return {"messages": [ToolMessage("found", id=str(at), tool_call_id=f"call-{at - 1}")]}

    def answer(state: Any) -> Any:
        said = " ".join(message.content for message in state["messages"] if message.type == "human")
        return {"messages": [AIMessage(f"You said {said}", id=str(len(state["messages"])))]}

    graph = builder(messages=messages, turns=Annotated[int, operator.add], profile=dict)
    return in_steps(graph, {"call": call}, {"tool": tool}, {"answer": answer})


def _extend(items: list[Any], batches: Sequence[list[Any]]) -> list[Any]:
    return [*items, *(item for batch in batches for item in batch)]
