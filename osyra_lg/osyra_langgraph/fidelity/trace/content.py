"""What a step's span says about messages, tool calls and errors."""

from osyra_langgraph.fidelity.history import Snapshot
from osyra_langgraph.fidelity.trace.spans import Attributes, Event, Span
from osyra_langgraph.mapping.messages import Message, ToolCall
from osyra_langgraph.mapping.values import storable
from osyra_langgraph.redaction import redact

# Collectors refuse a request of over 4 MB, and a span cannot be split.
_MAX_TEXT, _MAX_TEXT_IN_SPAN = 16_000, 200_000
_MAX_SUMMARY, _MAX_ERROR = 100, 500


def add_messages(step: Span, added: list[Message], snapshot: Snapshot, with_text: bool) -> None:
    """A call is an event of the step that asked for it; its result, a span under a later one."""
    parts = sum(1 + len(message.calls) for message in added)
    limit = min(_MAX_TEXT, _MAX_TEXT_IN_SPAN // max(parts, 1))
    for message in added:
        holder = step
        if message.kind in ("tool", "function"):
            holder = _tool_span(step, message, snapshot.messages)
            step.children.append(holder)
        if with_text and message.text:
            text: Attributes = {"role": message.kind, "text": _cut(message.text, limit)}
            summary = f"{message.kind}: {_cut(message.text, _MAX_SUMMARY)}"
            holder.events.append(Event("message", text, summary))
        for call in message.calls:
            step.events.append(_call_event(call, limit if with_text else None))


def error_text(error: object) -> str:
    """LangGraph stores the `repr` of what a node raised."""
    return _cut(redact(storable(str(error))), _MAX_ERROR)


def _call_event(call: ToolCall, text_limit: int | None) -> Event:
    attributes, summary = _tool_attributes(call.name, call.id), f"calls {call.name}"
    if text_limit is not None:
        attributes["gen_ai.tool.call.arguments"] = _cut(call.arguments, text_limit)
        summary += f" {_cut(call.arguments, _MAX_SUMMARY)}"
    return Event("tool_call", attributes, summary)


def _tool_span(step: Span, result: Message, messages: list[Message]) -> Span:
    """The store has no time for one tool, so it takes that of its step."""
    calls = (call for message in reversed(messages) for call in message.calls)
    names = (call.name for call in calls if call.id == result.tool_call_id)
    name = result.name or next(names, "unknown")
    attributes = _tool_attributes(name, result.tool_call_id)
    attributes["gen_ai.operation.name"] = "execute_tool"
    error = "the tool returned an error" if result.status == "error" else None
    return Span(f"execute_tool {name}", step.start, step.end, attributes, error=error)


def _tool_attributes(name: str, call_id: str | None) -> Attributes:
    return {"gen_ai.tool.name": name, **({"gen_ai.tool.call.id": call_id} if call_id else {})}


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}... ({len(text):,} characters)"
