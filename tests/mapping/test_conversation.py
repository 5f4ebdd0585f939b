from collections import OrderedDict
from copy import deepcopy
from unittest.mock import Mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, ToolMessage

from osyra_langgraph.mapping import conversation
from osyra_langgraph.mapping.conversation import EMPTY, read_conversation
from osyra_langgraph.mapping.messages import read_live, read_message

CALL = {"name": "f", "args": {"n": 1}, "id": "c"}
FUNCTION = {"name": "f", "arguments": "{}"}
# A message, and a way to change it in place.
EDITS = {
    "text": (HumanMessage("a", id="1"), lambda m: setattr(m, "content", "b")),
    "id": (HumanMessage("a", id="2"), lambda m: setattr(m, "id", "other")),
    "block": (AIMessage([{"type": "text", "text": "a"}]), lambda m: m.content[0].update(text="b")),
    "first call": (AIMessage("a", id="3"), lambda m: m.tool_calls.append(deepcopy(CALL))),
    "argument": (AIMessage("", tool_calls=[CALL]), lambda m: m.tool_calls[0]["args"].update(n=1.0)),
    "sign": (
        AIMessage("", tool_calls=[{**CALL, "args": {"n": 0.0}}]),
        lambda m: m.tool_calls[0]["args"].update(n=-0.0),
    ),
    "extra": (AIMessage("a"), lambda m: m.additional_kwargs.update(function_call=FUNCTION)),
    "result": (ToolMessage("a", tool_call_id="c"), lambda m: setattr(m, "name", "g")),
    "role": (ChatMessage("a", role="critic", id="4"), lambda m: setattr(m, "role", "judge")),
    "dict": ({"role": "user", "content": "a", "id": "5"}, lambda m: m.update(content="b")),
    "key": ({"role": "user", "content": "a"}, lambda m: m.update(id=m.pop("content", None))),
    "dict's function": (
        {"role": "ai", "content": "", "function_call": FUNCTION},
        lambda m: m["function_call"].update(arguments="[]"),
    ),
    "wrapped": (
        {"type": "ai", "data": {"content": ["a"]}},
        lambda m: m["data"]["content"].append("b"),
    ),
    "subclass": (OrderedDict(role="user", content="a"), lambda m: m.update(content="b")),
    "pair": (["user", "a"], lambda m: m.__setitem__(1, "b")),
}
OBJECTS = [name for name, (message, _) in EDITS.items() if not isinstance(message, dict | list)]


def read(items, known=EMPTY):
    return read_conversation(items, known, live=True)


@pytest.mark.parametrize("name", EDITS)
def test_a_change_in_place_is_seen(name):
    message, change = EDITS[name]
    items = [HumanMessage("first"), deepcopy(message), AIMessage("last")]
    before = read(items)
    change(items[1])
    assert read(items, before).messages == list(map(read_message, items)) != before.messages


@pytest.mark.parametrize(
    "names", [OBJECTS, [name for name in EDITS if name != "subclass"]], ids=["objects", "mixed"]
)
def test_only_new_messages_are_read_even_after_a_reload(names, monkeypatch):
    items = [EDITS[name][0] for name in names]
    known = read(items)
    monkeypatch.setattr(conversation, "read_live", spy := Mock(wraps=read_live))
    for _ in range(3):
        items = [*deepcopy(items), HumanMessage("new")]
        known = read(items, known)
    assert spy.call_count == 3


steps = st.tuples(
    st.sampled_from(["add", "change", "remove", "reload", "fork"]),
    st.sampled_from(OBJECTS) | st.sampled_from(list(EDITS)),
    st.integers(0, 20),
)


@settings(derandomize=True, deadline=None)
@given(st.lists(steps, max_size=20))
def test_what_is_known_never_changes_what_is_read(script):
    held, history = [], [([], EMPTY)]
    for action, name, pick in script:
        known = history[-1][1]
        if action == "add":
            held = [*held, (deepcopy(EDITS[name][0]), EDITS[name][1])]
        elif action == "fork":
            held, known = history[pick % len(history)]
        elif action == "reload":
            held = deepcopy(held)
        elif held and action == "change":
            message, change = held[pick % len(held)]
            change(message)
        elif held:
            held = held[: pick % len(held)] + held[pick % len(held) + 1 :]
        items = [message for message, _ in held]
        history.append((held, read(items, known)))
        assert history[-1][1].messages == list(map(read_message, items))
