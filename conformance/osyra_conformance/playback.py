"""Plays stories on real compiled graphs. The same story always gives the same messages and ids."""

import json
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import count
from typing import Annotated, Any

from langchain_core import messages as lc
from langgraph.graph import END

from osyra_conformance import graphs
from osyra_conformance.driver import Config, Driver, Saver, config
from osyra_conformance.stories import Act, Call, Channel, Edit, Route, Say, Story, Trim, Turn
from osyra_conformance.trial import Trial
from osyra_langgraph.compat import Feature

_CLASSES = {"human": lc.HumanMessage, "ai": lc.AIMessage, "system": lc.SystemMessage}
_SNAPSHOT_FREQUENCY = 4


class Player:
    """One thread. `saver` may be replaced between acts, as a deployment would."""

    def __init__(self, trial: Trial, saver: Saver, channel: Channel, first_mode: int = 0) -> None:
        self.saver = saver
        self.thread = trial.thread()
        # The state after each act.
        self.seen: list[Any] = []
        self._trial = trial
        self._channel = channel
        self._first_mode = first_mode
        self._ids = (f"m{number}" for number in count())
        self._ends: list[Config] = []
        self._replies: list[Any] = []
        self._route: Route = "direct"
        self._builder = self._build()
        self._compiled: tuple[Saver, Any] | None = None

    @classmethod
    def of(cls, trial: Trial, saver: Saver, story: Story) -> "Player":
        return cls(trial, saver, story.channel, story.first_mode)

    def play(self, acts: Sequence[Act]) -> "Player":
        for act in acts:
            if isinstance(act, Turn):
                self._turn(act)
            elif self.seen and self.seen[-1]["messages"]:
                self._rewrite(act, self.seen[-1]["messages"])
            state = self.run("get_state", config(self.thread, None))
            self._ends.append(state.config)
            self.seen.append({"messages": [], **state.values, "next": state.next})
        return self

    def update(self, write: Any) -> None:
        self.run("update_state", config(self.thread, None), {"messages": write}, as_node="review")

    def recompile(self) -> None:
        """With strict msgpack a graph holds a copy of its saver, which sees no later change."""
        self._compiled = None

    def run(self, method: str, *args: Any, **kwargs: Any) -> Any:
        if self._compiled is None or self._compiled[0] is not self.saver:
            paused = {} if Feature.INTERRUPT.available else {"interrupt_before": ["review"]}
            self._compiled = self.saver, self._builder.compile(checkpointer=self.saver, **paused)
        drivers = self._trial.drivers
        driver: Driver = drivers[(self._first_mode + len(self.seen)) % len(drivers)]
        return replace(driver, saver=self.saver).run(self._compiled[1], method, *args, **kwargs)

    def _turn(self, turn: Turn) -> None:
        head = config(self.thread, None)
        is_fork = turn.after is not None and self._ends
        start = self._ends[(turn.after or 0) % len(self._ends)] if is_fork else head
        options = {"durability": turn.durability} if Feature.DURABILITY.available else {}
        given = {"messages": list(self._messages(turn.said)), "turn": len(self.seen)}
        self._replies = [message for said in turn.replies for message in self._messages(said)]
        self._route = turn.route
        self.run("invoke", given, start, **options)
        if turn.route == "resumed":
            answer = graphs.resume("yes") if Feature.INTERRUPT.available else None
            self.run("invoke", answer, head, **options)

    def _rewrite(self, act: Edit | Trim, messages: list[Any]) -> None:
        at = (act.position if isinstance(act, Edit) else act.start) % len(messages)
        old = messages[at : at + (1 if isinstance(act, Edit) else act.count)]
        new = [_with_content(old[0], act.content)] if isinstance(act, Edit) else []
        update: Any = {"replace": [*messages[:at], *new, *messages[at + len(old) :]]}
        if self._channel != "plain":
            update = new or [lc.RemoveMessage(id=message.id) for message in old]
        self.update(update)

    def _build(self) -> graphs.Builder:
        def reply(state: Any) -> Any:
            return {"messages": self._replies}

        def advise(state: Any) -> Any:
            return {"messages": [lc.AIMessage("advice", id=next(self._ids))]}

        def review(state: Any) -> Any:
            _pause()
            return advise(state)

        def route(state: Any) -> str:
            return {"direct": END, "subgraph": "team"}.get(self._route, "review")

        channels = {"messages": _annotation(self._channel), "turn": int}
        graph = graphs.in_steps(graphs.builder(**channels), {"reply": reply})
        team = graphs.in_steps(graphs.builder(**channels), {"advise": advise})
        graph.add_node("team", team.compile())
        graph.add_node("review", review)
        graph.add_conditional_edges("reply", route, [END, "team", "review"])
        return graph

    def _messages(self, said: Say) -> Iterator[Any]:
        """The message, then the results of its calls."""
        # Reducers other than the plain one give ids of their own, which differ from run to run.
        form = said.form if self._channel == "plain" or said.form == "dict" else "object"
        message_id, content = next(self._ids), deepcopy(said.content)
        calls = {f"{message_id}-call{index}": call for index, call in enumerate(said.calls)}
        own_id = None if form == "no id" else message_id
        if calls:
            yield _calling(own_id, content, calls)
        elif said.role not in _CLASSES:
            yield lc.ChatMessage(content=content, role=said.role, id=own_id)
        elif form == "dict":
            yield {"role": said.role, "content": content, "id": own_id}
        else:
            kind: Any = _CLASSES[said.role]
            yield (said.role, content) if form == "pair" else kind(content, id=own_id)
        for call_id, call in calls.items():
            result_id = own_id and f"{call_id}-result"
            if call.place == "function_call":
                yield lc.FunctionMessage(content="done", name=call.name, id=result_id)
            else:
                name = call.name if said.names_results else None
                status: Any = "error" if call.place == "invalid" else "success"
                yield lc.ToolMessage(
                    "done", tool_call_id=call_id, name=name, id=result_id, status=status
                )


def _calling(message_id: str | None, content: Any, calls: dict[str, Call]) -> lc.AIMessage:
    fields: dict[str, Any] = {"tool_calls": [], "invalid_tool_calls": [], "additional_kwargs": {}}
    blocks = []
    for call_id, call in calls.items():
        named, args = {"id": call_id, "name": call.name}, deepcopy(dict(call.args))
        if call.place.startswith("listed"):
            fields["tool_calls"].append({**named, "args": args})
        if call.place.endswith("block"):
            blocks.append({"type": "tool_use", **named, "input": args})
        if call.place == "invalid":
            fields["invalid_tool_calls"].append({**named, "args": "{oops", "error": "not JSON"})
        if call.place == "function_call":
            legacy = {"name": call.name, "arguments": json.dumps(args)}
            fields["additional_kwargs"]["function_call"] = legacy
    if blocks:
        content = [*([content] if isinstance(content, str) else content), *blocks]
    return lc.AIMessage(content, id=message_id, **fields)


def _with_content(message: Any, content: str) -> Any:
    if isinstance(message, lc.BaseMessage):
        return type(message)(**vars(message) | {"content": content})
    return message | {"content": content} if isinstance(message, dict) else (message[0], content)


def _annotation(channel: Channel) -> Any:
    if channel == "delta":
        from langgraph.channels.delta import DeltaChannel
        from langgraph.graph.message import _messages_delta_reducer

        reducer: Any = _messages_delta_reducer
        return Annotated[list, DeltaChannel(reducer, snapshot_frequency=_SNAPSHOT_FREQUENCY)]
    return Annotated[list, _append_or_replace] if channel == "plain" else graphs.MESSAGES


def _append_or_replace(messages: list[Any], update: Any) -> list[Any]:
    return list(update["replace"]) if isinstance(update, dict) else [*messages, *update]


def _pause() -> None:
    if Feature.INTERRUPT.available:
        from langgraph.types import interrupt

        interrupt("go on?")
