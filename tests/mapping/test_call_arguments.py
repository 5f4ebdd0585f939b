from langchain_core.messages import AIMessage

from osyra_langgraph.mapping.messages import read_message


def test_keys_are_sorted_as_they_are_once_composed():
    def body(key):
        message = AIMessage("", tool_calls=[{"name": "f", "id": "1", "args": {key: 1, "f": 2}}])
        return read_message(message).calls[0].arguments

    assert body("e\u0301") == body("\u00e9") == '{"f": 2, "\u00e9": 1}'
