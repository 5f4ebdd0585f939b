from osyra_langgraph.mapping.conversation import derivation
from osyra_langgraph.mapping.messages import Message


def test_a_second_copy_of_an_unnamed_result_keeps_the_role_of_the_first():
    """Mapped anew it would be `tool:unknown`, since its call has been trimmed."""
    result, other = Message("r", "tool", "done", tool_call_id="1"), Message("o", "human", "hi")
    assert derivation([result, other, result], [result], same_graph=True) == [range(1), 1, range(1)]
