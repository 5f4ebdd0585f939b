from collections import deque, namedtuple
from dataclasses import dataclass
from typing import Any

import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel

from osyra_langgraph.fidelity import oracle
from osyra_langgraph.mapping.messages import read_live, read_message
from osyra_langgraph.mapping.serialized import Decoder

Point = namedtuple("Point", "x y")


@dataclass
class Box:
    held: Any


class Model(BaseModel):
    held: Any


def as_object(arguments):
    return AIMessage("", tool_calls=[{"name": "f", "id": "1", "args": arguments}])


def as_block(arguments):
    return AIMessage([{"type": "tool_use", "name": "f", "id": "1", "input": arguments}])


def as_dict(arguments):
    return {
        "role": "ai",
        "content": "",
        "tool_calls": [{"name": "f", "id": "1", "args": arguments}],
    }


def test_keys_are_sorted_as_they_are_once_composed():
    def body(key):
        return read_message(as_object({key: 1, "f": 2})).calls[0].arguments

    assert body("e\u0301") == body("\u00e9") == '{"f": 2, "\u00e9": 1}'


@pytest.mark.parametrize("shape", [as_object, as_block, as_dict])
@pytest.mark.parametrize("holder", [lambda held: held, Box, lambda held: Model(held=held), deque])
def test_objects_give_one_body_live_stored_and_by_the_oracle(shape, holder):
    message, serializer = shape({"k": holder(Point(Point(1, 2), 3))}), JsonPlusSerializer()
    stored = serializer.dumps_typed(message)
    live = read_live(message)
    assert live == read_message(Decoder().loads(*stored))
    assert live.calls[0].arguments == oracle.read(serializer.loads_typed(stored)).calls[0].arguments
