"""The claims and the record that a checkpoint gives.

Every map here has its keys in DAG-CBOR's order, by length and then by bytes, so that bundles can be
written without sorting them.
"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, cast

from osyra_langgraph.mapping.conversation import derivation
from osyra_langgraph.mapping.messages import REMOVAL, UNREADABLE, Message
from osyra_langgraph.mapping.options import MappingOptions
from osyra_langgraph.mapping.state import state_changes, state_for_claims
from osyra_langgraph.mapping.values import byte_length
from osyra_langgraph.mapping.view import View, starts_subgraph
from osyra_langgraph.ome.model import (
    CHECKPOINT,
    FACT,
    OBSERVATION,
    Claim,
    ClaimMetadata,
    Gap,
    Record,
    digest,
    key_of,
)


class Mapped(NamedTuple):
    claims: list[Claim]
    record: Record


class _Shared(NamedTuple):
    """What all the claims of a checkpoint have in common."""

    thread_id: str
    view: View
    state: dict[str, str]
    options: MappingOptions


class _Part(NamedTuple):
    """A message's own text, or one of its tool calls."""

    type: Literal["memory.observation", "memory.fact"]
    external_id: str | None
    role: str
    body: str
    tool_call_id: str | None
    call_index: int | None


def map_view(
    thread_id: str, view: View, parent: View | None, enclosing: View | None, options: MappingOptions
) -> Mapped:
    """What `view` adds to its parent; without a parent, all that it holds."""
    base = enclosing if enclosing and starts_subgraph(view, parent) else parent
    state, gaps = state_changes(view.fields, base.fields if base else {})
    record: Record = {
        "key": key_of(CHECKPOINT, view.ns, view.id),
        "tag": options.tag(thread_id),
        "base": [base.ns, base.id] if base else None,
        "gaps": gaps,
        "step": view.step,
        "type": CHECKPOINT,
        "state": state,
        "source": view.source,
        "messages": [],
        "observed_at": view.observed_at,
        "checkpoint_id": view.id,
        "checkpoint_ns": view.ns,
        "parent_checkpoint_id": view.parent_id,
    }
    mapped = Mapped([], record)
    shared: _Shared | None = None
    earlier = base.conversation.messages if base else []
    for step in derivation(view.conversation.messages, earlier, same_graph=base is parent):
        if isinstance(step, range):
            record["messages"].append([step.start, step.stop])
        else:
            shared = shared or _Shared(thread_id, view, state_for_claims(view.fields), options)
            _add_message(mapped, shared, step)
    return mapped


def _add_message(mapped: Mapped, shared: _Shared, position: int) -> None:
    view, record = shared.view, mapped.record
    message = view.conversation.messages[position]
    keys = []
    for part in _parts(view.conversation.messages, position):
        stand_in = () if part.external_id else (view.ns, view.id, position, part.call_index)
        key = key_of(part.external_id, part.role, part.tool_call_id, part.body, *stand_in)
        keys.append(key)
        if message.kind in (UNREADABLE, REMOVAL):
            record["gaps"].append(_gap("not a message", part.body, position, part, key))
        elif byte_length(part.body) > shared.options.max_message_len:
            record["gaps"].append(_gap("oversized", part.body, position, part, key))
        else:
            metadata = _metadata(shared, part, message, position)
            mapped.claims.append(_claim(part, key, message, metadata, record))
    record["messages"].append(keys)
    for block in message.blocks:
        record["gaps"].append(_gap(f"non-text block: {block.type}", block.json, position))


def _parts(messages: list[Message], position: int) -> Iterator[_Part]:
    message = messages[position]
    if message.kind in ("tool", "function"):
        role = f"{message.kind}:{message.name or _name_of_call(messages, position)}"
        yield _Part(FACT, message.id, role, message.text, message.tool_call_id, None)
    else:
        yield _Part(OBSERVATION, message.id, message.name or message.kind, message.text, None, None)
    for index, call in enumerate(message.calls):
        external_id = message.id and f"{message.id}:call:{index}"
        yield _Part(FACT, external_id, f"tool:{call.name}", call.arguments, call.id, index)


def _name_of_call(messages: list[Message], position: int) -> str:
    """Call ids may repeat, so the nearest earlier call counts."""
    if wanted := messages[position].tool_call_id:
        for earlier in reversed(range(position)):
            for call in messages[earlier].calls:
                if call.id == wanted:
                    return call.name
    return "unknown"


def _metadata(shared: _Shared, part: _Part, message: Message, position: int) -> ClaimMetadata:
    view = shared.view
    metadata = {
        "role": part.role,
        "source": "langgraph",
        "status": message.status,
        "thread_id": shared.thread_id,
        "message_seq": position,
        "source_state": shared.state or None,
        "tool_call_id": part.tool_call_id,
        "checkpoint_id": view.id,
        "checkpoint_ns": view.ns or None,
        "deployment_id": shared.options.deployment_id,
        "tool_call_index": part.call_index,
        "parent_checkpoint_id": view.parent_id,
    }
    return cast(ClaimMetadata, _without_none(metadata))


def _claim(
    part: _Part, key: str, message: Message, metadata: ClaimMetadata, record: Record
) -> Claim:
    claim: Claim = {
        "key": key,
        "tag": record["tag"],
        "body": part.body,
        "type": part.type,
        "metadata": metadata,
        "external_id": part.external_id or "",
        # A later time is a wrong clock or zone, and would slip past the bar of an erasure.
        "observed_at": min(message.created_at or record["observed_at"], record["observed_at"]),
    }
    if not part.external_id:
        del claim["external_id"]
    return claim


def _gap(
    reason: str, content: str, position: int, part: _Part | None = None, key: str | None = None
) -> Gap:
    data = content.encode()
    gap = {
        "key": key,
        "role": part and part.role,
        "size": len(data),
        "digest": digest(data).hex(),
        "reason": reason,
        "external_id": part and part.external_id,
        "message_seq": position,
        "tool_call_id": part and part.tool_call_id,
    }
    return cast(Gap, _without_none(gap))


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
