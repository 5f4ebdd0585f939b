"""Whatever a graph holds as a message must read the same as its stored form."""

import datetime
import enum
from dataclasses import dataclass
from typing import NamedTuple

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel, field_serializer

from osyra_langgraph.fidelity import oracle
from osyra_langgraph.mapping.messages import read_live, read_message
from osyra_langgraph.mapping.serialized import Decoder


class Open(BaseModel, extra="allow"):
    pass


class Role(enum.Enum):
    USER = "user"


class Reversed(NamedTuple):
    content: str
    role: str


@dataclass(slots=True)
class Slotted:
    role: str
    content: str


SHAPES = {
    "blocks as models": ({"role": "ai", "content": [Open(type="text", text="a")]}, "a"),
    "a date in a result": (
        {"role": "tool", "content": {"on": datetime.date(2024, 5, 24)}},
        "{'on': '2024-05-24'}",
    ),
    "an enum for a role": ({"role": Role.USER, "content": "a"}, "a"),
    "extra fields": (Open(role="user", content="a", id="1"), "a"),
    "slots": (Slotted("user", "a"), "a"),
}


def stored(item):
    return read_message(Decoder().loads(*JsonPlusSerializer().dumps_typed(item)))


@pytest.mark.parametrize(("item", "text"), SHAPES.values(), ids=SHAPES)
def test_a_shape_reads_as_stored(item, text):
    assert read_live(item) == stored(item)
    assert read_live(item).text == oracle.read(item).text == text


def test_a_named_pair_reads_as_stored():
    assert read_live(Reversed("a", "user")) == stored(Reversed("a", "user"))


@pytest.mark.skipif(not issubclass(HumanMessage, BaseModel), reason="needs Pydantic 2 messages")
def test_what_a_serializer_hides_stays_hidden():
    class Redacting(HumanMessage):
        @field_serializer("content")
        def hide(self, _):
            return "hidden"

    message = Redacting(content="secret")
    if stored(message).text == "secret":
        pytest.skip("This serializer ignores a field's own")
    assert read_live(message).text == "hidden"
