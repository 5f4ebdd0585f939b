"""The claims and the record that a checkpoint gives."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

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
        "type": CHECKPOINT,
        "key": key_of(CHECKPOINT, view.ns, view.id),
        "tag": options.tag(thread_id),
        "observed_at": view.observed_at,
        "checkpoint_ns": view.ns,
        "checkpoint_id": view.id,
        "parent_checkpoint_id": view.parent_id,
        "step": view.step,
        "source": view.source,
        "base": [base.ns, base.id] if base else None,
        "messages": [],
        "gaps": gaps,
        "state": state,
    }
    mapped = Mapped([], record)
    shared: ClaimMetadata | None = None
    earlier = base.conversation.messages if base else []
    for step in derivation(view.conversation.messages, earlier, same_graph=base is parent):
        if isinstance(step, range):
            record["messages"].append([step.start, step.stop])
        else:
            shared = shared or _shared_metadata(thread_id, view, options)
            _add_message(mapped, view, step, shared, options.max_message_len)
    return mapped


def _shared_metadata(thread_id: str, view: View, options: MappingOptions) -> ClaimMetadata:
    metadata: ClaimMetadata = {
        "source": "langgraph",
        "deployment_id": options.deployment_id,
        "thread_id": thread_id,
        "checkpoint_id": view.id,
    }
    if view.parent_id:
        metadata["parent_checkpoint_id"] = view.parent_id
    if view.ns:
        metadata["checkpoint_ns"] = view.ns
    if view.fields:
        metadata["source_state"] = state_for_claims(view.fields)
    return metadata


def _add_message(
    mapped: Mapped, view: View, position: int, shared: ClaimMetadata, max_body: int
) -> None:
    messages, record = view.conversation.messages, mapped.record
    message = messages[position]
    keys = []
    for part in _parts(messages, position):
        stand_in = () if part.external_id else (view.ns, view.id, position, part.call_index)
        key = key_of(part.external_id, part.role, part.tool_call_id, part.body, *stand_in)
        keys.append(key)
        if message.kind in (UNREADABLE, REMOVAL):
            record["gaps"].append(_body_gap("not a message", part, key, position))
        elif byte_length(part.body) > max_body:
            record["gaps"].append(_body_gap("oversized", part, key, position))
        else:
            metadata: ClaimMetadata = {**shared, "role": part.role, "message_seq": position}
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


def _claim(
    part: _Part, key: str, message: Message, metadata: ClaimMetadata, record: Record
) -> Claim:
    if part.tool_call_id:
        metadata["tool_call_id"] = part.tool_call_id
    if part.call_index is not None:
        metadata["tool_call_index"] = part.call_index
    if message.status:
        metadata["status"] = message.status
    claim: Claim = {
        "type": part.type,
        "key": key,
        "body": part.body,
        "tag": record["tag"],
        # A later time is a wrong clock or zone, and would slip past the bar of an erasure.
        "observed_at": min(message.created_at or record["observed_at"], record["observed_at"]),
        "metadata": metadata,
    }
    if part.external_id:
        claim["external_id"] = part.external_id
    return claim


def _gap(reason: str, content: str, position: int) -> Gap:
    data = content.encode()
    return {
        "reason": reason,
        "size": len(data),
        "digest": digest(data).hex(),
        "message_seq": position,
    }


def _body_gap(reason: str, part: _Part, key: str, position: int) -> Gap:
    gap = _gap(reason, part.body, position)
    gap["key"], gap["role"] = key, part.role
    if part.external_id:
        gap["external_id"] = part.external_id
    if part.tool_call_id:
        gap["tool_call_id"] = part.tool_call_id
    return gap
