import dataclasses
import datetime
import decimal
import enum
import json
import unicodedata
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel, SecretStr

from osyra_langgraph.compat import Feature
from osyra_langgraph.errors import ConfigurationError, UnreadableError
from osyra_langgraph.fidelity import oracle
from osyra_langgraph.mapping.checkpoint import Checkpoint
from osyra_langgraph.mapping.claims import map_view
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.mapping.serialized import Decoder
from osyra_langgraph.mapping.view import view_of
from osyra_langgraph.ome.model import as_json, encode, encode_ordered

TS = "2024-05-24T16:00:00+00:00"


def mapped(*states, **options):
    """Each state, or message list, as the child of the one before."""
    options, parent, results = MappingOptions("prod", **options), None, []
    for number, values in enumerate(states):
        values = values if isinstance(values, dict) else {"messages": values}
        stored = {"v": 4, "id": f"c{number}", "ts": TS, "channel_values": values}
        checkpoint = Checkpoint.of("", parent and parent.id, stored, {}, None, live=True)
        view = view_of(checkpoint, parent, options)
        results.append(map_view("t1", view, parent, None, options))
        for entry in (*results[-1].claims, results[-1].record):
            assert encode_ordered(entry) == encode(entry)
        parent = view
    return results


def summary(*messages):
    claims = mapped(list(messages))[0].claims
    return [(c["type"].removeprefix("memory."), c["metadata"]["role"], c["body"]) for c in claims]


def call(name, id, **args):
    return {"name": name, "args": args, "id": id}


def human(text, id=None):
    return HumanMessage(content=text, id=id)


def test_a_claim_has_the_documented_shape():
    [claim] = mapped([human("q", "h")], [human("q", "h"), AIMessage("Hi", id="m")])[1].claims
    assert len(claim.pop("key")) == 32
    assert claim == {
        "type": "memory.observation",
        "external_id": "m",
        "body": "Hi",
        "tag": "langgraph:prod:thread:t1",
        "observed_at": 1716566400000,
        "metadata": {
            "source": "langgraph",
            "role": "ai",
            "checkpoint_id": "c1",
            "parent_checkpoint_id": "c0",
            "message_seq": 1,
            "deployment_id": "prod",
            "thread_id": "t1",
        },
    }


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (SystemMessage("x"), ("observation", "system", "x")),
        (ToolMessage("x", name="f", tool_call_id="c"), ("fact", "tool:f", "x")),
        (ToolMessage("x", tool_call_id="c"), ("fact", "tool:unknown", "x")),
        (FunctionMessage("x", name="f"), ("fact", "function:f", "x")),
        (ChatMessage("x", role="user"), ("observation", "user", "x")),
        (AIMessageChunk("x"), ("observation", "ai", "x")),
        ({"role": "assistant", "content": None}, ("observation", "ai", "")),
        ({"role": "critic", "content": "x"}, ("observation", "critic", "x")),
        ({"type": "human", "data": {"content": "x"}}, ("observation", "human", "x")),
        ({"role": "user", "content": [{"text": "x"}]}, ("observation", "human", "x")),
        ({"role": "tool", "tool_call_id": "c", "content": 42}, ("fact", "tool:unknown", "42")),
        (("developer", "x"), ("observation", "system", "x")),
        (HumanMessage("cafe\u0301 \ud800"), ("observation", "human", "caf\u00e9 ?")),
    ],
)
def test_types_roles_and_bodies(message, expected):
    assert summary(message) == [expected]
    [claim] = oracle.claims_of(oracle.read(message))
    assert (claim.role, claim.body) == expected[1:]


def test_text_in_an_unknown_place_is_a_gap_and_not_an_empty_claim():
    gemini = {"role": "model", "parts": [{"text": "hello"}]}
    [result] = mapped([gemini])
    assert (result.claims, result.record["gaps"][0]["reason"]) == ([], "not a message")
    assert oracle.read(gemini).role == oracle.NO_ROLE


def test_a_message_is_never_younger_than_its_checkpoint():
    [result] = mapped([AIMessage("x", additional_kwargs={"timestamp": "2024-05-24T18:00:00"})])
    assert result.claims[0]["observed_at"] == result.record["observed_at"]


def test_tool_calls_expand_and_pair_with_their_results():
    asking = AIMessage("", id="m", tool_calls=[call("f", "c", b=1, a="é"), call("g", "c")])
    result = ToolMessage("boom", tool_call_id="c", status="error")
    claims = mapped([asking], [asking, result])
    assert [
        (c["external_id"], c["metadata"]["message_seq"], c["metadata"].get("tool_call_index"))
        for c in claims[0].claims
    ] == [("m", 0, None), ("m:call:0", 0, 0), ("m:call:1", 0, 1)]
    assert claims[0].claims[1]["body"] == '{"a": "é", "b": 1}'
    assert claims[1].claims[0]["metadata"].items() >= {"role": "tool:f", "status": "error"}.items()


def test_a_call_counts_once_wherever_it_appears():
    block = {"type": "tool_use", "id": "c", "name": "f", "input": {"n": 1}}
    legacy = {"function_call": {"name": "f", "arguments": '{"n":1}'}}
    once = [("observation", "ai", ""), ("fact", "tool:f", '{"n": 1}')]
    assert summary(AIMessage([block])) == once
    assert summary(AIMessage("", additional_kwargs=legacy)) == once
    listed = [call("f", "c", n=1)]
    assert summary(AIMessage([block], additional_kwargs=legacy, tool_calls=listed)) == once


@settings(derandomize=True, deadline=None)
@given(st.text('n\n\t\\"e\u0301\u0303\u0327\x1e', max_size=6))
def test_arguments_are_both_nfc_and_json(text):
    body = summary(AIMessage("", tool_calls=[call("f", "c", text=text)]))[1][2]
    assert unicodedata.is_normalized("NFC", body)
    assert json.loads(body) == {"text": unicodedata.normalize("NFC", text)}


def test_the_limit_counts_bytes_after_nfc_and_leaves_a_gap():
    long = AIMessage("é" * 4, id="m", tool_calls=[call("f", "c")])
    [result] = mapped([human("e\u0301" * 3), long], max_message_len=6)
    assert [claim["body"] for claim in result.claims] == ["ééé", "{}"]
    [gap] = result.record["gaps"]
    assert (gap["reason"], gap["size"], gap["message_seq"]) == ("oversized", 8, 1)


def test_what_is_not_text_or_not_a_message_leaves_a_gap():
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    [result] = mapped([HumanMessage(["a", image, {"type": "text", "text": "b"}]), 42])
    assert [claim["body"] for claim in result.claims] == ["ab"]
    reasons = [gap["reason"] for gap in result.record["gaps"]]
    assert reasons == ["non-text block: image_url", "not a message"]


def test_identity():
    def keys(*lists):
        return [claim["key"] for result in mapped(*lists) for claim in result.claims]

    a, b, a_again = keys([human("A", "1")], [human("B", "1")], [human("A", "1")])
    assert a == a_again != b
    assert len(set(keys([human("yes")], [human("yes"), human("yes")]))) == 2
    assert len(set(keys([human("yes"), human("ok")], [human("ok"), human("yes")]))) == 3


def test_a_record_keeps_ranges_of_its_parent():
    a, b, c, d = (human(text, text) for text in "abcd")
    second = mapped([a, b, c], [c, d, a, b])[1]
    assert second.record["messages"] == [[2, 3], [second.claims[0]["key"]], [0, 2]]
    assert second.claims[0]["metadata"]["message_seq"] == 1


@pytest.mark.parametrize("moment", [1700000000, 1700000000000, "2023-11-14T22:13:20Z"])
def test_a_messages_own_time_wins(moment):
    [result] = mapped([AIMessage("x", response_metadata={"created_at": moment})])
    assert result.claims[0]["observed_at"] == 1700000000000


@pytest.mark.parametrize(
    ("values", "count"),
    [
        ({"__root__": [human("x")]}, 1),
        ({"__previous__": [{"role": "user", "content": "x"}]}, 1),
        ({"__root__": {"messages": [human("x")], "topic": "y"}}, 1),
        ({"__previous__": (human("x"), human("y"))}, 2),
        ({"__root__": {"messages": 7}}, 0),
        ({"__root__": {"messages": ["named, so a message"]}}, 1),
        ({"__root__": [{"role": "critic", "content": "x"}, 7]}, 1),
        ({"__root__": [{"type": "pdf", "content": "x"}]}, 0),
        ({"__root__": ["just", "strings"]}, 0),
        ({"__root__": [("a", "pair")]}, 0),
        ({"history": [human("x")]}, 0),
    ],
)
def test_where_messages_are_found(values, count):
    assert len(mapped(values)[0].claims) == count


def test_messages_key_wins_over_messages():
    [result] = mapped({"history": ["named"], "messages": ["usual"]}, messages_key="history")
    assert [claim["body"] for claim in result.claims] == ["named"]


def test_a_channel_that_is_no_list_is_an_error():
    with pytest.raises(UnreadableError, match="holds a dict"):
        mapped({"messages": {"a": 1}})


class Tier(enum.StrEnum):
    GOLD = "gold"


class Profile(BaseModel):
    name: str
    token: SecretStr


@dataclasses.dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Tier.GOLD, "gold"),
        (Point(1), {"x": 1}),
        ({"b", "a"}, ["a", "b"]),
        (datetime.datetime.fromisoformat(TS), TS),
        (datetime.date(2024, 5, 24), "2024-05-24"),
        (datetime.timedelta(seconds=90), "0:01:30"),
        (decimal.Decimal("1.50"), "1.50"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        ({1: (b"\xff", float("nan"))}, {"1": ["/w==", "nan"]}),
        pytest.param(
            Profile(name="Ada", token="sk-1"),
            {"name": "Ada", "token": "**********"},
            marks=pytest.mark.skipif(
                not Feature.INTERRUPT.available, reason="this serializer refuses secrets"
            ),
        ),
    ],
)
def test_custom_state_is_the_same_json_live_and_stored(value, expected):
    stored = Decoder().loads(*JsonPlusSerializer().dumps_typed(value))
    for field in (value, stored):
        [result] = mapped(
            {"messages": ["x"], "field": field, "branch:to:bot": None, "__start__": 1}
        )
        assert as_json(result.claims[0])["metadata"]["source_state"] == {"field": expected}


def test_a_large_field_travels_only_in_the_record_that_changes_it():
    big = "x" * 70_000
    first, second = mapped({"messages": ["a"], "big": big}, {"messages": ["a", "b"], "big": big})
    assert first.record["state"] == {"big": json.dumps(big)}
    assert second.record["state"] == {}
    assert as_json(second.claims[0])["metadata"]["source_state"]["big"]["size"] == 70_002


def test_no_amount_of_state_costs_a_message():
    fields = {f"f{number}": "x" * 60_000 for number in range(300)} | {"huge": "x" * 20_000_000}
    [result] = mapped({"messages": ["a"], **fields})
    assert len(encode(result.claims[0])) < 2 << 20
    assert len(encode(result.record)) < 9 << 20
    assert "huge" in [gap["field"] for gap in result.record["gaps"]]


def test_custom_state_can_be_left_out():
    [result] = mapped({"messages": ["a"], "topic": "x"}, include_custom_state=False)
    assert "source_state" not in result.claims[0]["metadata"]
    assert result.record["state"] == {}


@pytest.mark.parametrize("text", ["fixed", "{thread_id:.8}", "{thread_id}{x}", "{thread_id", "{}"])
def test_a_tag_format_must_tell_threads_apart(text):
    with pytest.raises(ConfigurationError, match="tag format"):
        MappingOptions("prod", text)
