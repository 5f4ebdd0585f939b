import ast
import inspect
import json
from datetime import date

import pytest
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
)

from osyra_langgraph.fidelity import oracle
from osyra_langgraph.fidelity.oracle import Claim

OBSERVATION, FACT = "memory.observation", "memory.fact"


def expect(items, checkpoint="c1", **before):
    return oracle.expect([oracle.read(item) for item in items], ("", checkpoint, None), **before)


def claims(*items):
    return [claim for message in expect(items) for claim in message.claims]


def call(name, call_id, **args):
    return {"name": name, "id": call_id, "args": args}


def test_it_imports_nothing_of_this_project():
    nodes = ast.walk(ast.parse(inspect.getsource(oracle)))
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports and not [line for line in imports if "osyra" in line]


@pytest.mark.parametrize(
    ("item", "role", "body"),
    [
        ("cafe\u0301 \ud800", "human", "caf\u00e9 ?"),
        (("assistant", "hi"), "ai", "hi"),
        (["critic", "hi"], "critic", "hi"),
        ({"role": "developer", "content": "hi"}, "system", "hi"),
        ({"type": "AIMessageChunk", "content": "hi"}, "ai", "hi"),
        (AIMessageChunk("hi", id=None), "ai", "hi"),
        (ChatMessage("hi", role="tool", id=None), "tool", "hi"),
        (HumanMessage(["a", {"type": "text", "text": "b"}, {"type": "x"}], id=None), "human", "ab"),
    ],
)
def test_one_observation(item, role, body):
    assert claims(item) == [Claim(OBSERVATION, None, role, body)]


def test_every_kind_of_call_counts_once_and_in_order():
    message = AIMessage(
        [
            {"type": "tool_use", "id": "1", "name": "listed", "input": {"b": 1, "a": "é"}},
            {"type": "server_tool_use", "id": "3", "name": "block", "input": {}},
        ],
        id="m",
        tool_calls=[call("listed", "1", b=1, a="e\u0301")],
        invalid_tool_calls=[{"name": "broken", "id": "2", "args": "{oops", "error": None}],
        additional_kwargs={"function_call": {"name": "legacy", "arguments": '{"x":1}'}},
    )
    assert claims(message) == [
        Claim(OBSERVATION, "m", "ai", ""),
        Claim(FACT, "m:call:0", "tool:listed", '{"a": "é", "b": 1}', "1", 0),
        Claim(FACT, "m:call:1", "tool:broken", '"{oops"', "2", 1),
        Claim(FACT, "m:call:2", "tool:legacy", '{"x": 1}', None, 2),
        Claim(FACT, "m:call:3", "tool:block", "{}", "3", 3),
    ]
    assert oracle.read(message).other_blocks == ()


def test_arguments_are_sorted_json_that_stays_nfc():
    usual = {"b": [1, 1.5, None, True, {}], "a": {"y": 'é"\n', "x": []}}
    odd = {"e\u0301": b"\xff", "f": "\n\u0303", "g": date(2024, 5, 24), "h": float("nan")}
    message = AIMessage("", tool_calls=[call("f", "1", **usual), call("f", "2", **odd)])
    assert [each.arguments for each in oracle.read(message).calls] == [
        json.dumps(usual, sort_keys=True, ensure_ascii=False),
        '{"f": "\\n\\u0303", "g": "2024-05-24", "h": "nan", "\u00e9": "/w=="}',
    ]


def test_a_result_is_named_by_the_nearest_earlier_call_for_good():
    calls = [AIMessage("", id=name, tool_calls=[call(name, "1")]) for name in ("far", "near")]
    result = ToolMessage("boom", tool_call_id="1", id="r", status="error")
    first = expect([*calls, result])
    assert first[-1].claims == (Claim(FACT, "r", "tool:near", "boom", "1", status="error"),)
    assert expect([result], "c2", parent=first) == first[-1:]
    assert claims(result)[0].role == "tool:unknown"
    assert claims(FunctionMessage("x", name="f"))[0].role == "function:f"


def test_a_message_without_an_id_is_kept_only_in_its_order_and_graph():
    named = HumanMessage("named", id="n")
    first = expect([named, "a", named, "b"])

    def origins(items, **before):
        return [message.origin.checkpoint_id for message in expect(items, "c2", **before)]

    assert origins([named, "a", named, "b", "b"], parent=first) == ["c1"] * 4 + ["c2"]
    assert origins(["b", "a", named], parent=first) == ["c1", "c2", "c1"]
    assert origins([named, "a"], enclosing=first) == ["c1", "c2"]


def test_what_is_skipped():
    fits, too_long, junk, removal = claims("e\u0301", "abc", {"a": 1}, RemoveMessage(id="1"))
    assert not oracle.is_skipped(fits, 2)
    assert oracle.is_skipped(too_long, 2)
    assert oracle.is_skipped(junk, 1000) and oracle.is_skipped(removal, 1000)


@pytest.mark.parametrize(
    ("values", "channel"),
    [
        ({"chat": [], "messages": []}, "chat"),
        ({"messages": [], "__root__": [("user", "hi")]}, "messages"),
        ({"__previous__": ["bare", ("user", "hi")]}, "__previous__"),
        ({"__root__": {"chat": [("user", "hi")]}}, "__root__"),
        ({"__root__": {"other": [("user", "hi")]}}, None),
        ({"__root__": ["only", "strings"]}, None),
        ({"__root__": [{"type": "pdf", "content": "text"}]}, None),
    ],
)
def test_where_the_messages_are(values, channel):
    assert oracle.message_channel(values, list(values), "chat") == channel
